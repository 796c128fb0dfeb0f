"""Whether the user's environment variables, such as CUDA_VISIBLE_DEVICES, let a GPU through."""

import os
from collections.abc import Mapping, Sequence

from gpumon.telemetry.readings import Gpu, Instance
from gpumon.telemetry.variables import Visibility
from gpumon.telemetry.vendors import vendor_of


def same_vendor(gpu: Gpu, gpus: Sequence[Gpu]) -> list[Gpu]:
    return [other for other in gpus if other.vendor == gpu.vendor]


def variable_names(gpu: Gpu) -> str:
    """Name the variables that can hide this GPU, for a message."""
    variables = vendor_of(gpu).variables
    return " or ".join(variables.names if variables else ())


def visibility(
    gpu: Gpu,
    gpus: Sequence[Gpu],
    environment: Mapping[str, str] = os.environ,
    instance: Instance | None = None,
) -> Visibility:
    """Return whether a program sees the GPU, or its instance. `gpus` is the whole machine."""
    variables = vendor_of(gpu).variables
    if variables is None:
        return "visible"
    return variables.visibility(gpu, instance, same_vendor(gpu, gpus), environment)
