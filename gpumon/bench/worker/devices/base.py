"""What the kernels need to know of the device that they run on."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import torch


class TorchDevice(Protocol):
    torch_device: torch.device
    # Whether the same call gives the same bits every time.
    deterministic: bool
    # How many streaming multiprocessors a GPU has. Those bits depend on it.
    sm_count: int | None
    fp8_dtype_name: str

    def lacks(self, precision: str) -> str | None:
        """Explain why the hardware cannot multiply in `precision`, if so.

        Emulation does not count.
        """

    def allow_tf32(self, allowed: bool) -> None: ...

    def free_bytes(self) -> int: ...

    def time(self, call: Callable[[], object], repeats: int) -> float:
        """Return the seconds that the device took for `repeats` calls in a row."""

    def time_each(self, call: Callable[[], object], repeats: int) -> list[float]:
        """Return the seconds that the device took for each of `repeats` calls."""

    def release(self) -> None:
        """Give cached memory back."""
