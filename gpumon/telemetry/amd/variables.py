"""ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES, read as ROCm reads them."""

from collections.abc import Mapping, Sequence

from gpumon.telemetry.readings import Gpu, Instance
from gpumon.telemetry.variables import Visibility


class RocmVariables:
    names: tuple[str, ...] = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

    def visibility(
        self,
        gpu: Gpu,
        instance: Instance | None,
        gpus: Sequence[Gpu],
        environment: Mapping[str, str],
    ) -> Visibility:
        lists = [environment[name].strip() for name in self.names if name in environment]
        if not lists:
            return "visible"
        return "hidden" if lists[0] in ("", "-1") else "unknown"

    def for_command(self, chosen: Sequence[Gpu]) -> dict[str, str]:
        every = ",".join(map(str, range(len(chosen))))
        return {
            "ROCR_VISIBLE_DEVICES": ",".join(gpu.uuid or str(gpu.index) for gpu in chosen),
            "HIP_VISIBLE_DEVICES": every,
            "CUDA_VISIBLE_DEVICES": every,
        }
