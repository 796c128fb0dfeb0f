"""From a window of snapshots to a diagnosis for each GPU."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from gpumon import units
from gpumon.diagnosis import gpu_side, host_side, placement, ranks, serving, stack_evidence
from gpumon.diagnosis.achieved import Calibration, estimate_tflops
from gpumon.diagnosis.limits import Diagnosis, Lag, LimitVerdict
from gpumon.diagnosis.window import GpuWindow
from gpumon.telemetry import problems
from gpumon.telemetry.growth import Growth, GrowthWatch
from gpumon.telemetry.jobs import by_job
from gpumon.telemetry.readings import Snapshot
from gpumon.telemetry.symptoms import is_busy_without_process

WINDOW_SECONDS = 10.0
FEWEST_SAMPLES = 3
_SHORTEST_SECONDS = 1.2
# Above this the gaps between kernels matter less than the kernels.
_FED_PERCENT = 75
_NO_WORK_PERCENT = 1
# One slow kernel must not pass for a hang.
_SHORTEST_HANG_SECONDS = 4
# Gaps that take less of the time than this are not worth a word.
_NOTABLE_GAPS_PERCENT = 8
_SOON_SECONDS = 24 * 3600


def _undiagnosable_verdict(seen: GpuWindow) -> LimitVerdict | None:
    gpu = seen.gpu
    if gpu.state != "ok":
        return LimitVerdict("unknown", *problems.of_gpu(gpu))
    if is_busy_without_process(gpu):
        message = "reports full utilization, although no process or memory is in use on it."
        return LimitVerdict("unknown", message, "It may need a reset. `gpumon check` says how.")
    if gpu.use == "free" and not seen.samples:
        return LimitVerdict("free", "has no job.")
    if gpu.mig_enabled:
        return LimitVerdict(
            "unknown", "is split into MIG instances, whose activity the driver hides."
        )
    if len(seen.samples) < FEWEST_SAMPLES or seen.seconds < _SHORTEST_SECONDS:
        return LimitVerdict(
            "unknown", "has not been seen at work for long enough.", "Watch for longer."
        )
    if seen.load is None and seen.sm is None:
        return LimitVerdict("unknown", "does not report its utilization.")
    return None


def _loaded_gpu_verdict(seen: GpuWindow, traffic: gpu_side.PeerTraffic | None) -> LimitVerdict:
    if seen.seconds >= _SHORTEST_HANG_SECONDS and gpu_side.is_spinning(seen):
        return gpu_side.stuck_verdict(seen)
    verdict = gpu_side.communication_verdict(seen, traffic) or gpu_side.busiest_unit_verdict(seen)
    if slowed := gpu_side.throttle_verdict(seen):
        return slowed._replace(also=(verdict.limit,))
    if seen.load is None or (lost := 100 - seen.load) < _NOTABLE_GAPS_PERCENT:
        return verdict
    if starved := host_side.short_gap_verdict(seen, lost):
        return starved._replace(also=(verdict.limit,))
    message = f"{verdict.message} For {lost:.0f}% of the time it waits for the host."
    return verdict._replace(message=message, also=(*verdict.also, "host"))


def _single_gpu_verdict(seen: GpuWindow, in_job: bool) -> LimitVerdict:
    if verdict := _undiagnosable_verdict(seen) or gpu_side.host_link_verdict(seen, in_job):
        return verdict
    load, gpu = seen.load, seen.gpu
    if max(gpu.encoder_percent or 0, gpu.decoder_percent or 0) > max(load or 0, 10):
        return LimitVerdict("busy", "is mostly encoding or decoding video.")
    traffic = gpu_side.peer_traffic(seen, in_job)
    # SMs can only be this active while kernels run.
    if (load or seen.sm or 0) >= _FED_PERCENT or (
        load is None and (seen.sm or 0) >= gpu_side.FEW_SMS
    ):
        return _loaded_gpu_verdict(seen, traffic)
    talks = traffic and traffic.is_heavy and gpu_side.communication_verdict(seen, traffic)
    # A copy engine's work counts as no utilization.
    if talks and ((load or 0) >= 2 * (seen.sm or 0) + 20 or (seen.sm or 0) < _NO_WORK_PERCENT):
        return talks
    if load is None:
        said = f"has its SMs {seen.sm:.0f}% active, and does not report its utilization."
        return LimitVerdict("unknown", said, also=("launch", "input", "communication"))
    if load < _NO_WORK_PERCENT or (
        load < 4 and all(each.use == "held" for each in seen.samples) and not seen.sm
    ):
        verdict = host_side.no_work_verdict(seen)
    else:
        verdict = host_side.pause_verdict(seen, 100 - load) or placement.cpu_offload(seen)
        verdict = verdict or host_side.gap_verdict(seen, 100 - load)
    if (in_job or traffic) and verdict.limit in ("input", "launch", "host"):
        verdict = verdict._replace(also=(*verdict.also, "communication"))
    if verdict.limit != "held" and gpu_side.throttle_verdict(seen):
        verdict = verdict._replace(also=(*verdict.also, "throttled"))
    return verdict


def _diagnosis(
    seen: GpuWindow,
    verdict: LimitVerdict,
    calibration: Calibration | None,
    growth: Growth | None,
    lag: Lag | None,
) -> Diagnosis:
    gpu, message = seen.gpu, f"{seen.gpu.label} {verdict.message}"
    if growth and growth.seconds_until_full < _SOON_SECONDS:
        message += (
            f" Its memory grows by {units.memory(growth.bytes_a_minute)} a minute, and at that "
            f"rate is full in {units.duration(growth.seconds_until_full)}."
        )
    tflops, precision, gemm = estimate_tflops(seen, calibration)
    return Diagnosis(
        gpu.index,
        gpu.uuid,
        verdict.limit,
        tuple(each for each in dict.fromkeys(verdict.also) if each != verdict.limit),
        message,
        verdict.advice,
        tflops,
        precision,
        gemm,
        {name: round(value, 1) for name, value in seen.evidence.items()},
        verdict.waits_for,
        round(growth.seconds_until_full) if growth else None,
        {verdict.limit: round(verdict.lost_percent, 1)} if verdict.lost_percent else {},
        lag=lag,
        where=seen.places,
        server=gpu.server,
    )


def diagnose(
    snapshots: Sequence[Snapshot],
    calibrations: Mapping[str | None, Calibration] = MappingProxyType({}),
    growth: GrowthWatch | None = None,
) -> list[Diagnosis]:
    """For the GPUs of the last snapshot. `growth` knows of more than the window does."""
    if not snapshots:
        return []
    windows = {gpu.index: GpuWindow(snapshots, gpu) for gpu in snapshots[-1].gpus}
    jobs = [[windows[gpu.index] for gpu in job] for job in by_job(snapshots[-1].gpus) if job[1:]]
    in_job = {seen.gpu.index: job for job in jobs for seen in job}
    verdicts = {
        index: stack_evidence.with_line(seen, _single_gpu_verdict(seen, index in in_job))
        for index, seen in windows.items()
    }
    for job in jobs:
        if known := [window for window in job if verdicts[window.gpu.index].limit != "unknown"]:
            in_turns = placement.layer_split(known) if known[1:] else {}
            verdicts |= in_turns or ranks.judge(known, verdicts)
            verdicts |= stack_evidence.among_ranks(known, verdicts)
    for index, seen in windows.items():
        if seen.gpu.server:
            verdicts[index] = serving.with_server(seen.gpu.server, verdicts[index])
    return [
        _diagnosis(
            seen,
            verdicts[index],
            calibrations.get(seen.gpu.uuid),
            growth.of(seen.gpu.device, seen.gpu) if growth else None,
            ranks.lag_of(seen, in_job[index]) if index in in_job else None,
        )
        for index, seen in windows.items()
    ]
