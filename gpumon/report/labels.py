"""The words that the dashboard and the text reports share."""

from collections.abc import Callable
from typing import Literal

from gpumon import units
from gpumon.strings import counted, printable
from gpumon.telemetry import throttle
from gpumon.telemetry.occupancy import compute_processes
from gpumon.telemetry.readings import Gpu, Instance, Snapshot, unaccounted_bytes

Tone = Literal["quiet", "normal", "warning", "fault"]

SIMULATED = "SIMULATED"
_DRIVERS_OWN_BYTES = units.GIB
_BRAND_WORDS = ("NVIDIA ", "GeForce ", "Tesla ")


def short_name(name: str | None) -> str:
    short = printable(name or units.DASH)
    for word in _BRAND_WORDS:
        short = short.removeprefix(word)
    return short


def instance_name(instance: Instance) -> str:
    """The profile alone: `MIG 1g.10gb`."""
    return printable("MIG " + (instance.name or "").rpartition("MIG ")[2]).strip()


def unaccounted(reading: Gpu | Instance) -> str | None:
    """Used memory that no listed process holds, when it is more than the driver's own."""
    if isinstance(reading, Gpu):
        size = reading.memory_unaccounted_bytes or 0
    else:
        size = unaccounted_bytes(reading.memory_used_bytes, reading.processes) or 0
    return f"{units.memory(size)} unaccounted" if size >= _DRIVERS_OWN_BYTES else None


def owners(part: Gpu | Instance) -> str:
    """Whose it is, the one with most memory first."""
    processes = sorted(compute_processes(part), key=lambda each: -(each.memory_bytes or 0))
    if isinstance(part, Gpu):
        processes += [each for instance in part.instances for each in compute_processes(instance)]
    users = dict.fromkeys(each.user or "unknown" for each in processes)
    if not users and isinstance(part, Gpu) and part.claim:
        return printable(part.claim.user)
    return printable(",".join(users)) or ("unknown" if part.use in ("held", "busy") else "")


def gpu_status(gpu: Gpu) -> tuple[str, Tone]:
    """What is wrong or why it is throttled; failing that, whether it is at work."""
    if gpu.state != "ok":
        return gpu.state, "fault"
    if gpu.asleep:
        return "asleep", "quiet"
    reasons = throttle.worst_first(gpu.throttle_reasons)
    if reasons and reasons[0].unusual and (reasons[0].severity != "normal" or gpu.use == "busy"):
        return throttle.in_words(gpu.throttle_reasons), reasons[0].severity
    if gpu.mig_enabled:
        return f"MIG, {counted(len(gpu.instances), 'instance')}", "quiet"
    if gpu.claim and gpu.use == "free":
        return "claimed", "normal"
    doing = gpu.use or units.DASH
    # Some cards report their power cap at idle too, when nothing is being held back.
    doing += f", {reasons[0].words}" if reasons and gpu.use == "busy" else ""
    doing += ", shared RAM" if gpu.memory_shared else ""
    return doing, "normal" if gpu.use == "held" else "quiet"


def node_summary(
    snapshot: Snapshot, status: Callable[[Gpu], tuple[str, Tone]] = gpu_status
) -> list[tuple[str, Tone]]:
    """Is this node busy, and is anything wrong?"""
    gpus = snapshot.gpus
    if not gpus:
        absent: dict[str, tuple[str, Tone]] = {
            "starting": ("waiting for the driver", "quiet"),
            "failed": ("driver failed", "fault"),
        }
        return [absent.get(snapshot.driver_state, ("no GPU", "quiet"))]
    busy, held = (sum(gpu.use == use for gpu in gpus) for use in ("busy", "held"))
    uses = f"{busy} of {counted(len(gpus), 'GPU')} busy" + (f", {held} held" if held else "")
    parts: list[tuple[str, Tone]] = [(uses, "normal")]
    troubled: dict[tuple[str, Tone], list[str]] = {}
    for gpu in gpus:
        if (said := status(gpu))[1] in ("warning", "fault"):
            troubled.setdefault(said, []).append(str(gpu.index))
    for (text, tone), indices in sorted(troubled.items(), key=lambda entry: entry[0][1]):
        who = f"GPU {','.join(indices)}" if len(indices) <= 3 else f"{len(indices)} GPUs"
        parts.append((f"{who}: {text}", tone))
    return parts
