"""Which GPUs a check is about."""

from collections.abc import Sequence
from dataclasses import replace

from gpumon.bench.results import Result
from gpumon.bench.targets import is_spare_integrated_gpu
from gpumon.bench.visibility import visibility
from gpumon.health.report import OutOfScope, Plan
from gpumon.telemetry.readings import Gpu, Snapshot


def _is_hidden(gpu: Gpu, listed: Sequence[Gpu], results: Sequence[Result]) -> bool:
    # A GPU that is lost keeps the number that the user knew it by.
    model = next((each.name for each in listed if each.name), None)
    as_meant = [replace(each, state="ok", name=each.name or model) for each in listed]
    seen = visibility(gpu, as_meant)
    # Where only CUDA knows what an index means, the worker has asked it.
    return seen == "hidden" or (
        seen == "unknown"
        and any(
            each.device == gpu.device and each.failure and each.failure.cause == "not_visible"
            for each in results
        )
    )


def divide(
    listed: Sequence[Gpu], selected: Snapshot, plan: Plan, results: Sequence[Result] = ()
) -> tuple[list[Gpu], list[OutOfScope]]:
    """`selected` holds the GPUs that --gpus names."""
    inside, outside = [], []
    for gpu in listed:
        if plan.on_cpu:
            reason = "--device cpu"
        elif selected.gpu(gpu.index) is None:
            reason = "--gpus"
        elif is_spare_integrated_gpu(gpu, selected.gpus):
            reason = "integrated graphics"
        elif not selected.simulated and _is_hidden(gpu, listed, results):
            reason = "CUDA_VISIBLE_DEVICES"
        else:
            inside.append(gpu)
            continue
        outside.append(OutOfScope(gpu.index, gpu.uuid, gpu.name, reason))
    return inside, outside
