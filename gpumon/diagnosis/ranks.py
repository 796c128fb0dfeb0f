"""A job of several GPUs: who waits for whom.

A rank that waits in a collective reads 100% utilization, so the one that looks worst is the cause.
"""

from collections.abc import Mapping, Sequence
from statistics import median

from gpumon.diagnosis import gpu_side, host_side
from gpumon.diagnosis.limits import Lag, LimitVerdict
from gpumon.diagnosis.window import GpuWindow
from gpumon.telemetry.occupancy import WORKING_PERCENT
from gpumon.telemetry.siblings import lag_percent

# Ranks have been seen to wait 90 s for a checkpoint.
_LONGEST_CHECKPOINT_SECONDS = 120
_ASLEEP_PERCENT = 10
# Ranks in step do the same work a second. One that does more is not waiting.
_SAME_WORK = 1.3
_WAITING_UTILIZATION, _WAITING_POWER = 85, 90
_LEAST_COMPARED_LOAD, _LEAST_COMPARED_TENSOR = 30, 10
_CAUSES = {
    "throttled": "is throttled",
    "input": "waits for data",
    "launch": "is bound by launches",
    "host": "waits for the host",
    "stalls": "pauses",
    "host_link": "is bound by PCIe",
}


def _has_visible_process(seen: GpuWindow) -> bool:
    """From another container, a process is only a number."""
    return bool(seen.process and (seen.process.user or seen.process.command))


def _waiting_verdict(seen: GpuWindow, slow: GpuWindow, why: str, lost: float) -> LimitVerdict:
    said = f"waits for {slow.gpu.label}, which {why}."
    if not _has_visible_process(seen):
        said += " Their processes cannot be seen, so this holds only if they are one job."
    advice = f"Start with {slow.gpu.label}: the job goes at its slowest rank's pace."
    return LimitVerdict("communication", said, advice, (), lost, slow.gpu.index)


def _behind_an_idle_rank(
    spinning: Sequence[GpuWindow], idle: Sequence[GpuWindow], own: Mapping[int, LimitVerdict]
) -> dict[int, LimitVerdict]:
    slow = max(idle, key=lambda each: (host_side.saving_rate(each) or 0, each.cpu or 0))
    saving, at_work = host_side.saving_rate(slow), own[slow.gpu.index].limit != "held"
    asleep = slow.cpu is not None and slow.cpu < _ASLEEP_PERCENT
    # One rank saves, as a rule, and the many wait.
    unexplained = len(idle) > len(spinning) or slow.seconds >= _LONGEST_CHECKPOINT_SECONDS
    found = {}
    for seen in spinning:
        if saving:
            verdict = _waiting_verdict(seen, slow, "is writing a checkpoint", 100)._replace(
                also=("stalls",)
            )
        elif not at_work and (asleep or unexplained):
            verdict = own[seen.gpu.index]
            said = f"{verdict.message} It may be waiting for {slow.gpu.label}, which runs nothing."
            verdict = verdict._replace(message=said, waits_for=slow.gpu.index)
        else:
            why = _CAUSES.get(own[slow.gpu.index].limit, "runs nothing: a checkpoint, or a hang")
            verdict = _waiting_verdict(seen, slow, why, 100)._replace(also=("stalls", "stuck"))
        found[seen.gpu.index] = verdict
    return found


def _work_rate(seen: GpuWindow, like: GpuWindow) -> float:
    """In no unit, by the best measure that `like` has: one that a spinning kernel adds least to."""
    if (like.tensor or 0) >= 1:
        return (seen.tensor or 0) * (seen.clock or 1)
    return (
        seen.dram if like.dram else seen.memory_busy if like.memory_busy else seen.power_percent
    ) or 0


def _may_be_waited_for(slow: GpuWindow, others: Sequence[GpuWindow]) -> bool:
    """Their traffic shows that they work together. Without counters, processes and power must."""
    if slow.sm is not None:
        return gpu_side.peer_traffic(slow, in_job=True) is not None
    power = median(each.power_percent or 100 for each in others)
    return _has_visible_process(slow) and power <= min(
        _WAITING_POWER, _SAME_WORK * (slow.power_percent or 0)
    )


def _lag_cause(
    slow: GpuWindow, others: Sequence[GpuWindow], verdict: LimitVerdict
) -> tuple[str, float] | None:
    """Why it is slower than the others, and the share of their time that this costs."""
    load, clock = (
        median(getattr(each, name) or 0 for each in others) for name in ("load", "clock")
    )
    mine, theirs = _work_rate(slow, slow), median(_work_rate(each, slow) for each in others)
    if load < _WAITING_UTILIZATION or not mine or not theirs:
        return None
    if not _may_be_waited_for(slow, others):
        return None
    sm = median(each.sm or 0 for each in others)
    if theirs <= _SAME_WORK * mine and verdict.limit in _CAUSES:
        if verdict.limit != "throttled" and lag_percent(slow.load, [load]):
            return _CAUSES[verdict.limit], load - (slow.load or 0)
        if verdict.limit == "throttled" and (percent := lag_percent(slow.clock, [clock])):
            return _CAUSES[verdict.limit], percent
    if slow.sm and slow.sm >= 80 and sm < 0.6 * slow.sm and mine > _SAME_WORK * theirs:
        return "has more work", slow.sm - sm
    return None


def lag_of(own: GpuWindow, job: Sequence[GpuWindow]) -> Lag | None:
    """Return the figure in which a GPU lags its job's other GPUs of the same model, if any."""
    others = [other for other in job if other is not own and other.gpu.name == own.gpu.name]
    loads = [other.load for other in others if (other.load or 0) >= _LEAST_COMPARED_LOAD]
    tensors = [other.tensor for other in others if (other.tensor or 0) >= _LEAST_COMPARED_TENSOR]
    # A GPU that idles has a low clock too, so utilization comes first.
    if 2 * len(loads) > len(others) and (percent := lag_percent(own.load, loads)):
        return Lag("utilization", round(percent, 1))
    if percent := lag_percent(own.clock, [own.siblings_clock]):
        return Lag("clock", round(percent, 1))
    if 2 * len(tensors) > len(others) and (percent := lag_percent(own.tensor, tensors)):
        return Lag("tensor_active", round(percent, 1))
    return None


def judge(job: Sequence[GpuWindow], own: Mapping[int, LimitVerdict]) -> dict[int, LimitVerdict]:
    """The verdicts that change once the ranks are seen together."""
    spinning = [each for each in job if own[each.gpu.index].limit == "stuck"]
    idle = [each for each in job if each.load is not None and each.load < WORKING_PERCENT]
    if spinning and idle:
        return _behind_an_idle_rank(spinning, idle, own)
    if spinning and len(job) == len(spinning) + 1 and all(map(_has_visible_process, job)):
        (alone,) = (each for each in job if each not in spinning)
        why = _CAUSES.get(own[alone.gpu.index].limit, "works alone, as in an evaluation")
        return {
            seen.gpu.index: _waiting_verdict(seen, alone, why, 100)._replace(also=("stuck",))
            for seen in spinning
        }
    if len(idle) == len(job):
        # Behind a barrier on the CPU, those that wait read 0% too.
        saver = next((each for each in job if host_side.saving_rate(each)), None)
        held = [each for each in job if own[each.gpu.index].limit == "held"]
        return {
            each.gpu.index: _waiting_verdict(each, saver, "is writing a checkpoint", 100)
            if saver
            else own[each.gpu.index]._replace(also=("stalls", "communication"))
            for each in held
        }
    lags = []
    for slow in job:
        others = [each for each in job if each is not slow and each.gpu.name == slow.gpu.name]
        if others and (lag := _lag_cause(slow, others, own[slow.gpu.index])):
            lags.append((slow, others, *lag))
    if not lags:
        return {}
    slow, others, why, lost = max(lags, key=lambda each: each[3])
    behind = {each[0].gpu.index for each in lags}
    return {
        seen.gpu.index: _waiting_verdict(seen, slow, why, lost)._replace(
            also=(own[seen.gpu.index].limit,)
        )
        for seen in others
        if seen.gpu.index not in behind and own[seen.gpu.index].limit not in _CAUSES
    }
