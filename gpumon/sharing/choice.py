"""Which GPUs may be taken, and which of those go best together."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import combinations
from typing import Literal

import psutil

from gpumon import units
from gpumon.bench.targets import is_sidelined
from gpumon.bench.visibility import visibility
from gpumon.report import labels
from gpumon.telemetry import topology
from gpumon.telemetry.occupancy import compute_processes
from gpumon.telemetry.readings import Gpu
from gpumon.telemetry.topology import Distance
from gpumon.telemetry.usage import NOTABLE_BYTES
from gpumon.telemetry.vendors import vendor_of

Cause = Literal[
    "out_of_scope", "unusable", "too_small", "failing", "busy", "held", "claimed", "queued"
]
# Waiting does not change these.
LASTING: Collection[Cause] = ("out_of_scope", "too_small")


@dataclass(frozen=True, slots=True)
class Obstacle:
    index: int
    cause: Cause
    message: str


def _in_allocation(gpu: Gpu, gpus: Sequence[Gpu]) -> bool:
    """Slurm lists the node's own numbers. Where it hides the other GPUs, it renumbers them."""
    listed = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")
    numbers = [each.strip() for each in (listed or "").split(",")]
    return not listed or len(gpus) <= len(numbers) or str(gpu.index) in numbers


def _was_given_by(gpu: Gpu, pid: int) -> bool:
    """Waiting for that claim would never end."""
    given = ",".join(os.environ.get(name, "") for name in variables([gpu]))
    return gpu.uuid in given.split(",") and any(p.pid == pid for p in psutil.Process().parents())


def _holder(gpu: Gpu, now: datetime) -> str:
    started = [each.started for each in compute_processes(gpu) if each.started]
    age = f", for {units.age((now - min(started)).total_seconds())}" if started else ""
    who = labels.owners(gpu).replace("unknown", "someone unseen")
    return f"{who} has {units.memory(gpu.memory_used_bytes)} on it{age}"


def obstacle(gpu: Gpu, gpus: Sequence[Gpu], memory_bytes: int, now: datetime) -> Obstacle | None:
    def because(cause: Cause, said: str) -> Obstacle:
        return Obstacle(gpu.index, cause, f"{gpu.label} {said}.")

    seen = visibility(gpu, gpus)
    if seen == "unknown":
        return because("out_of_scope", "may be outside CUDA_VISIBLE_DEVICES: list UUIDs there")
    if seen == "hidden" or not _in_allocation(gpu, gpus):
        return because("out_of_scope", "is outside CUDA_VISIBLE_DEVICES or the Slurm allocation")
    if is_sidelined(gpu, gpus):
        return because("out_of_scope", "is the CPU's own graphics")
    if gpu.mig_enabled or gpu.compute_mode == "prohibited":
        return because(
            "unusable", "is split into MIG instances" if gpu.mig_enabled else "forbids all work"
        )
    if gpu.state != "ok" or gpu.use is None:
        return because("unusable", f"is {gpu.state}" if gpu.state != "ok" else "cannot be read")
    total, used = gpu.memory_total_bytes or 0, gpu.memory_used_bytes or 0
    if total < memory_bytes:
        return because("too_small", f"has only {units.memory(gpu.memory_total_bytes)}")
    if gpu.use != "free":
        return because(gpu.use, f"is {gpu.use}: {_holder(gpu, now)}")
    if claim := gpu.claim:
        if _was_given_by(gpu, claim.pid):
            return because("out_of_scope", "is this command's already, from an outer `gpumon free`")
        age = units.age((now - claim.since).total_seconds())
        return because("claimed", f"is claimed by {claim.user} (PID {claim.pid}), for {age}")
    if total - used < memory_bytes:
        # What the driver keeps never comes free. A desktop's share may, but nobody queues for it.
        cause: Cause = "too_small" if used <= NOTABLE_BYTES else "unusable"
        return because(cause, f"has only {units.memory(total - used)} free")
    return None


def choose(free: Sequence[Gpu], count: int, doubtful: Collection[int] = ()) -> list[Gpu]:
    """Of one vendor; then of one model, sound, close together, and splitting no linked set."""
    places = {gpu.index: topology.place_of(gpu.pci_bus_id) for gpu in free}

    def distance(one: Gpu, other: Gpu) -> tuple[Distance, Distance]:
        """Among GPUs that share NVLink, the way to the host still counts."""
        pcie = topology.over_pcie(places[one.index], places[other.index])
        return Distance.NVLINK if topology.share_nvlink(one, other) else pcie, pcie

    def around(first: Gpu) -> list[Gpu]:
        others = [gpu for gpu in free if gpu.vendor == first.vendor and gpu is not first]
        others.sort(key=lambda g: (g.name != first.name, g.index in doubtful, distance(first, g)))
        return sorted([first, *others][:count], key=lambda gpu: gpu.index)

    def cost(chosen: Sequence[Gpu]) -> tuple[object, ...]:
        apart = sorted((distance(*pair) for pair in combinations(chosen, 2)), reverse=True)
        left = (gpu for gpu in free if not any(gpu is each for each in chosen))
        split = sum(distance(chosen[0], gpu)[0] <= Distance.SWITCH for gpu in left)
        warned = sum(gpu.index in doubtful for gpu in chosen)
        return len({gpu.name for gpu in chosen}), warned, apart, split, chosen[0].index

    return min((each for each in map(around, free) if len(each) == count), key=cost, default=[])


def variables(chosen: Sequence[Gpu]) -> Mapping[str, str]:
    """By UUID, since CUDA and ROCm number GPUs in their own ways."""
    variables = vendor_of(chosen[0]).variables
    return variables.for_command(chosen) if variables else {}
