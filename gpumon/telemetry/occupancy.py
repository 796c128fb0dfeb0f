"""Whether a GPU is free, held or busy."""

import re
from dataclasses import replace

from gpumon.telemetry.readings import Gpu, Instance, Process, Use
from gpumon.units import GIB, MIB

# More memory than this, beyond that of display processes, is someone's job.
UNEXPLAINED_BYTES = 2 * GIB
WORKING_PERCENT = 5
# The least that a CUDA context takes. Some cards read 100% with nothing on them.
_CONTEXT_BYTES = 200 * MIB
# A desktop alone stays under this.
_DRAWING_PERCENT = 30
SUPERCHIP = re.compile(r"\bG[HB]\d00\b")


def compute_processes(part: Gpu | Instance) -> list[Process]:
    return [process for process in part.processes or () if process.kind == "compute"]


def _keeps_pages(gpu: Gpu) -> bool:
    """A Grace superchip's memory is the kernel's too, which leaves its page cache there."""
    at_rest = gpu.processes == () and (gpu.utilization_percent or 0) < WORKING_PERCENT
    return at_rest and bool(SUPERCHIP.search(gpu.name or ""))


def unexplained_bytes(part: Gpu | Instance) -> int:
    """Used memory that no listed process holds, as that of a job in another container."""
    if isinstance(part, Gpu) and part.memory_shared:
        return 0
    if isinstance(part, Gpu) and _keeps_pages(part):
        return 0
    listed = sum(process.memory_bytes or 0 for process in part.processes or ())
    return (part.memory_used_bytes or 0) - listed


def is_occupied(part: Gpu | Instance) -> bool:
    return bool(compute_processes(part)) or unexplained_bytes(part) > UNEXPLAINED_BYTES


def is_idle(gpu: Gpu) -> bool:
    """Return whether the GPU is known to do next to no work. This is the one definition of idle."""
    if gpu.utilization_percent is None:
        return False
    loads = (
        gpu.utilization_percent,
        gpu.sm_active_percent,
        gpu.encoder_percent,
        gpu.decoder_percent,
    )
    return max(load or 0 for load in loads) < WORKING_PERCENT


def use_of(part: Gpu | Instance) -> Use | None:
    """An occupant whose work cannot be read, as under MIG, is taken to be busy."""
    occupied, known = is_occupied(part), part.memory_used_bytes is not None
    if isinstance(part, Gpu) and part.state != "ok":
        return None
    if isinstance(part, Gpu) and part.instances:
        uses = {use_of(each) for each in part.instances}
        return "busy" if "busy" in uses else None if None in uses else "free"
    if isinstance(part, Instance) or part.utilization_percent is None:
        # Without a list of processes, even a little used memory may be a job's.
        is_empty = known and (
            part.processes is not None or unexplained_bytes(part) < _CONTEXT_BYTES
        )
        return "busy" if occupied else "free" if is_empty else None
    load = max(part.utilization_percent, part.encoder_percent or 0, part.decoder_percent or 0)
    unseen = not known or part.processes is None or unexplained_bytes(part) >= _CONTEXT_BYTES
    if load >= WORKING_PERCENT and (occupied or unseen):
        return "busy"
    if (load if part.processes else part.sm_active_percent or 0) >= _DRAWING_PERCENT:
        return "busy"
    return "held" if occupied else "free" if known or part.processes is not None else None


def with_use(gpu: Gpu) -> Gpu:
    instances = tuple(replace(each, use=use_of(each)) for each in gpu.instances)
    return replace(gpu, use=use_of(gpu), instances=instances)
