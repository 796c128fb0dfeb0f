"""Why a GPU has gaps between its kernels, from what the job does on the host."""

from gpumon import units
from gpumon.diagnosis.limits import Limit, LimitVerdict
from gpumon.diagnosis.window import LOADED_PERCENT, GpuWindow
from gpumon.strings import counted
from gpumon.telemetry.occupancy import WORKING_PERCENT

# Logs and metrics stay far below this.
SAVING_BYTES_A_SECOND = 20e6
# A starved loader leaves gaps of a batch or a few. A pause is longer, and so is the work around it.
_PAUSE_SECONDS, _WORK_SECONDS = 2.9, 1.4
# A thread that launches kernels never sleeps: it spins even while it waits for the GPU.
_AWAKE_PERCENT = 75
_ASKING_PERCENT = 10
_THROTTLED_PERCENT, _CROWDED_PERCENT, _IO_WAIT_PERCENT = 20, 92, 25
# Kernels that fill less of the GPU than this are over before the next can be launched.
_SMALL_KERNEL_SHARE = 0.5

_FEWER_LAUNCHES = (
    "Use larger batches, CUDA graphs or `torch.compile`, and avoid `.item()` in the loop."
)


def saving_rate(seen: GpuWindow) -> float | None:
    written = seen.amount("written_bytes_per_second")
    return written if written >= SAVING_BYTES_A_SECOND else None


def pause_verdict(seen: GpuWindow, lost: float) -> LimitVerdict | None:
    pause = seen.longest(lambda load: load < WORKING_PERCENT)
    worked = seen.longest(lambda load: load >= LOADED_PERCENT) >= _WORK_SECONDS
    if (written := saving_rate(seen)) and pause >= _WORK_SECONDS and not _loader_is_full(seen):
        return LimitVerdict(
            "stalls",
            f"pauses while its process writes {units.throughput(written)}, as for a checkpoint.",
            "Save less often or to faster storage, or save in the background (`async_save`).",
            lost_percent=lost,
        )
    if worked and pause >= _PAUSE_SECONDS and not _loader_is_full(seen):
        asleep = seen.cpu is not None and seen.cpu < _AWAKE_PERCENT
        return LimitVerdict(
            "stalls",
            f"works at full load, but pauses for {pause:.0f} s at a time.",
            "Match the pauses with the job's log: checkpoints, evaluation or a new epoch's loader.",
            ("input",) if asleep or seen.cpu is None else (),
            lost,
        )
    return None


def _loader_is_full(seen: GpuWindow) -> bool:
    """A loader that keeps up fills its queue, and its workers then sleep."""
    return seen.has_loader and _workers_are_full(seen)


def _workers_are_full(seen: GpuWindow) -> bool:
    # A second loader's workers, kept for evaluation, sleep meanwhile.
    return seen.amount("workers_at_full_cpu") >= max(0.5, 0.4 * seen.amount("workers"))


def _spare_cores(seen: GpuWindow) -> int | None:
    count, load = seen.host.cpu_count, seen.evidence.get("host_cpu_percent")
    spare = [] if count is None or load is None else [count * (1 - load / 100)]
    if allowed := seen.amount("usable_cores"):
        spare.append(allowed - ((seen.cpu or 0) + seen.amount("workers_cpu_percent")) / 100)
    return max(0, round(min(spare))) if spare else None


def _cpu_shortage(seen: GpuWindow) -> tuple[str, str] | None:
    """Why the job gets less CPU than it wants, and the remedy. It then only seems to sleep."""
    if (throttled := seen.amount("cpu_throttled_percent")) >= _THROTTLED_PERCENT:
        return (
            f"Its cgroup's CPU quota stops it in {throttled:.0f}% of all periods.",
            "Raise the container's or job's CPU limit.",
        )
    taken = (seen.cpu or 0) + seen.amount("workers_cpu_percent")
    cores = round(seen.amount("usable_cores"))
    if cores and seen.amount("workers") and taken >= _CROWDED_PERCENT * cores:
        return (
            f"It and its workers fill the {counted(cores, 'core')} that they may use.",
            "Give the job more cores, or make each sample cheaper to prepare.",
        )
    # What hardly asks for the CPU gets it even on a full host.
    asks = taken / (1 + seen.amount("workers")) >= _ASKING_PERCENT
    if asks and (load := seen.amount("host_cpu_percent")) >= _CROWDED_PERCENT:
        return (
            f"The host's cores are {load:.0f}% busy.",
            "Free some cores, or make each sample cheaper to prepare.",
        )
    return None


def _its_workers(seen: GpuWindow) -> str:
    kind = "loader worker" if seen.has_loader else "child process"
    count = round(seen.amount("workers"))
    return f"Its {counted(count, kind, None if seen.has_loader else 'child processes')}"


def _slow_workers_verdict(seen: GpuWindow, waits: str, lost: float) -> LimitVerdict | None:
    """By its workers, where they tell."""
    asleep = seen.cpu is not None and seen.cpu < _AWAKE_PERCENT
    workers, shortage = round(seen.amount("workers")), _cpu_shortage(seen)
    if not workers or not (asleep or _loader_is_full(seen)):
        return None
    they, each = _its_workers(seen), seen.amount("workers_cpu_percent") / workers
    are = "is" if workers == 1 else "are"
    more = "Raise `num_workers`" if seen.has_loader else "Start more of them"
    if _workers_are_full(seen) and not shortage:
        spare = _spare_cores(seen)
        idle = f", and {counted(spare, 'core is', 'cores are')} idle" if spare else ""
        said = f"{they} {are} at full CPU{idle}."
        advice = f"{more}." if spare != 0 else "No core is free, so make each sample cheaper."
    elif shortage and each * workers > (seen.cpu or 0):
        said, advice = f"{they} {are} short of CPU. {shortage[0]}", shortage[1]
    elif shortage:
        return None
    elif (waiting := seen.amount("workers_io_wait_percent")) >= _IO_WAIT_PERCENT:
        read = units.throughput(seen.evidence.get("read_bytes_per_second"))
        said = f"{they} {are} blocked on storage {waiting:.0f}% of the time, and read {read}."
        advice = "Copy the data to a local disk, or pack it into larger files."
    else:
        said = f"Its process sleeps. {they} {are} at only {each:.0f}% CPU, so they wait too."
        advice = f"Look for slow storage or network reads in the dataset. {more} to overlap them."
    if not seen.has_loader:
        said += " They may be doing something else, such as compiling."
    return LimitVerdict(
        "input", f"{waits} {said}", advice, () if seen.has_loader else ("host",), lost
    )


def _busy_process_verdict(seen: GpuWindow, lost: float) -> LimitVerdict:
    """The process itself is at work. It launches kernels, or prepares data, or both."""
    gap = f"waits {lost:.0f}% of the time for its process"
    busiest = seen.evidence.get("busiest_thread_percent")
    at = f"which is at {seen.cpu:.0f}% CPU"
    at += "" if busiest is None else f" (its busiest thread at {busiest:.0f}%)"
    filled = seen.sm / seen.utilization if seen.sm is not None and seen.utilization else None
    one_thread = (seen.cpu or 0) < 200
    # Launches keep an even pace, and batches come in bursts.
    even = seen.longest(lambda load: load == 0) == 0
    if one_thread and even and filled is not None and filled < _SMALL_KERNEL_SHARE:
        said = f"{gap}, {at}. Its kernels are small: they fill {filled:.0%} of the SMs."
        if not seen.has_loader and "workers" in seen.evidence:
            said += " It has no loader workers, so it may also be preparing data."
        also: tuple[Limit, ...] = () if seen.has_loader else ("input",)
        return LimitVerdict("launch", said, _FEWER_LAUNCHES, also, lost)
    if one_thread and even and seen.has_loader and filled is None:
        said = f"{gap}, {at}. {_its_workers(seen)} can keep up."
        return LimitVerdict("launch", said, _FEWER_LAUNCHES, ("input",), lost)
    advice = f"Find its hot spot with `py-spy top --pid {seen.process and seen.process.pid}`."
    if "workers" in seen.evidence and not seen.amount("workers"):
        at += " and has no workers"
        advice = (
            f"If it loads data itself, set `num_workers`. If not, {advice[0].lower()}{advice[1:]}"
        )
    said = f"{gap}, {at}. It may be preparing data or launching small kernels."
    return LimitVerdict("host", said, advice, ("input", "launch"), lost)


def short_gap_verdict(seen: GpuWindow, lost: float) -> LimitVerdict | None:
    """Return a verdict if a loader that is nearly fast enough causes a busy GPU's gaps."""
    if not _loader_is_full(seen):
        return None
    return _slow_workers_verdict(seen, f"waits for data {lost:.0f}% of the time.", lost)


def gap_verdict(seen: GpuWindow, lost: float) -> LimitVerdict:
    waits = f"waits for data {lost:.0f}% of the time."
    if starved := _slow_workers_verdict(seen, waits, lost):
        return starved
    gap = f"waits for the host {lost:.0f}% of the time."
    shortage = _cpu_shortage(seen)
    if seen.cpu is None:
        said = f"{gap} Its process cannot be seen, so slow data and small kernels look alike."
        advice = (
            "Run `gpumon why` where the job's processes are visible: on the host, not beside it."
        )
        return LimitVerdict("host", said, advice, ("input", "launch"), lost)
    if shortage and seen.cpu < _AWAKE_PERCENT:
        return LimitVerdict("host", f"{gap} {shortage[0]}", shortage[1], ("input", "launch"), lost)
    if seen.cpu >= _AWAKE_PERCENT:
        return _busy_process_verdict(seen, lost)
    return LimitVerdict(
        "input",
        f"{waits} Its process is at {seen.cpu:.0f}% CPU, so it mostly sleeps.",
        "Look at its loader, its storage or the network. A server may just lack requests.",
        lost_percent=lost,
    )


def no_work_verdict(seen: GpuWindow) -> LimitVerdict:
    if paused := pause_verdict(seen, 100):
        return paused
    if _loader_is_full(seen):
        return gap_verdict(seen, 100)
    used = seen.gpu.memory_used_bytes
    holds = "runs nothing." if used is None else f"holds {units.memory(used)}, and runs nothing."
    if seen.cpu is not None and seen.cpu + seen.amount("workers_cpu_percent") >= _AWAKE_PERCENT:
        said = f"{holds} Its job is busy on the CPU, as when it starts, compiles or saves."
        return LimitVerdict("held", said, "Look again in a minute.", ("host", "stalls"), 100)
    said = f"{holds} Its process sleeps." if seen.cpu is not None else holds
    return LimitVerdict("held", said, "If the job is not meant to wait, end it.", lost_percent=100)
