"""What is wrong with a torch installation, and how to fix it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NamedTuple

from ..failures import Failure, failed, first_line

OLDEST_TORCH = (2, 1)
_BORROW = "run `gpumon setup`, or borrow another environment's with --python PATH"
GET_TORCH = "Run `gpumon setup` to find or install one, or name an environment with --python PATH."


class Build(NamedTuple):
    torch: str
    cuda: str | None
    hip: str | None = None


def version_pair(version: str) -> tuple[int, int]:
    major, minor = version.split("+")[0].split(".")[:2]
    return int(major), int(minor)


def _install(driver_cuda: str | None) -> str:
    limit = f"CUDA {driver_cuda} or older" if driver_cuda else "CUDA"
    return f"Install a build for {limit} (see pytorch.org/get-started), {_BORROW}."


def not_importable(error: BaseException) -> Failure:
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        return failed(
            "torch_missing",
            f"Bursts need torch, which {sys.executable} lacks.",
            GET_TORCH,
        )
    return failed(
        "torch_broken", f"torch would not load: {first_line(error)}.", f"Reinstall it, {_BORROW}."
    )


def too_old(version: str) -> Failure:
    return failed(
        "torch_too_old", f"torch {version} is too old.", f"Install 2.1 or newer, {_BORROW}."
    )


def not_for_nvidia(build: Build, driver_cuda: str | None) -> Failure:
    if build.hip:
        built = f"torch {build.torch} is built for AMD's ROCm, and this GPU is NVIDIA's."
        return failed("torch_other_vendor", built, _install(driver_cuda))
    return failed(
        "torch_cpu_only", f"torch {build.torch} is built without CUDA.", _install(driver_cuda)
    )


def not_for_amd(build: Build) -> Failure:
    remedy = f"Install a build for ROCm (see pytorch.org/get-started), {_BORROW}."
    if build.cuda:
        built = f"torch {build.torch} is built for NVIDIA's CUDA, and this GPU is AMD's."
        return failed("torch_other_vendor", built, remedy)
    return failed("torch_cpu_only", f"torch {build.torch} is built without ROCm.", remedy)


def rocm_would_not_start(error: str) -> Failure:
    return failed(
        "cuda_failed",
        f"ROCm would not start: {error}.",
        "Check that this user may open /dev/kfd and /dev/dri/renderD*, which usually takes "
        "the render and video groups.",
    )


def needs_newer_driver(build: Build, driver_cuda: str | None) -> bool:
    """Return whether torch is built for a newer major version of CUDA than the driver has."""
    return bool(
        driver_cuda and build.cuda and version_pair(build.cuda)[0] > version_pair(driver_cuda)[0]
    )


def driver_too_old(build: Build, driver_cuda: str | None) -> Failure:
    supports = f"CUDA {driver_cuda} at most" if driver_cuda else "less"
    return failed(
        "driver_too_old",
        f"torch {build.torch} is built for CUDA {build.cuda}, and the driver supports {supports}.",
        f"{_install(driver_cuda)} A newer driver would do too.",
    )


def would_not_start(build: Build, driver_cuda: str | None, error: str) -> Failure:
    # A compat package bridges major versions, so they are only blamed once starting has failed.
    if needs_newer_driver(build, driver_cuda) or "too old" in error or "insufficient" in error:
        return driver_too_old(build, driver_cuda)
    return failed(
        "cuda_failed",
        f"CUDA would not start: {error}.",
        "Check that libcuda matches the driver, that nvidia_uvm is loaded and, on an "
        "NVSwitch node, that the fabric manager runs.",
    )


def no_kernels(build: Build, wanted: str, architectures: Sequence[str]) -> Failure:
    return failed(
        "no_kernels",
        f"torch {build.torch} has no kernels for this GPU ({wanted}), only for "
        f"{', '.join(architectures)}.",
        f"Install a build that lists {wanted}, {_BORROW}.",
    )
