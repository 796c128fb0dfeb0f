"""How a vendor's runtime is told which GPUs a program may use."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

from gpumon.telemetry.readings import Gpu, Instance

# "unknown" means that only the runtime itself can tell.
Visibility = Literal["visible", "hidden", "unknown"]


class DeviceVariables(Protocol):
    """`gpus` is always all of this vendor's GPUs on the machine, in the order of their indices."""

    names: tuple[str, ...]

    def visibility(
        self,
        gpu: Gpu,
        instance: Instance | None,
        gpus: Sequence[Gpu],
        environment: Mapping[str, str],
    ) -> Visibility:
        """Return whether a program started in `environment` sees the GPU, or its instance."""

    def for_command(self, chosen: Sequence[Gpu]) -> dict[str, str]:
        """Return the variables that show a command the chosen GPUs and no others."""
