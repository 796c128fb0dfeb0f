"""CUDA_VISIBLE_DEVICES, read as CUDA reads it."""

from collections.abc import Mapping, Sequence

from gpumon.telemetry.readings import Gpu, Instance
from gpumon.telemetry.variables import Visibility


def _begins(uuid: str | None, word: str) -> bool:
    return uuid is not None and uuid.lower().startswith(word.lower())


class CudaVariables:
    names: tuple[str, ...] = ("CUDA_VISIBLE_DEVICES",)

    def visibility(
        self,
        gpu: Gpu,
        instance: Instance | None,
        gpus: Sequence[Gpu],
        environment: Mapping[str, str],
    ) -> Visibility:
        listed = environment.get("CUDA_VISIBLE_DEVICES")
        if listed is None:
            return "visible"
        # CUDA puts the fastest GPU first and skips those it cannot open; NVML goes by the bus.
        one_model = len({other.name for other in gpus}) == 1
        numbered_alike = all(other.state == "ok" and not other.mig_enabled for other in gpus) and (
            one_model or environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        )
        parts = [instance] if instance else gpu.instances
        for word in (word.strip() for word in listed.split(",")):
            if word.isascii() and word.isdigit():
                if not numbered_alike:
                    return "unknown"
                named = [g.index for g in gpus if str(g.index) == (word.lstrip("0") or "0")]
            elif word.upper().startswith("MIG-"):
                if any(_begins(part.uuid, word) for part in parts):
                    return "visible"
                continue
            else:
                named = [other.index for other in gpus if word and _begins(other.uuid, word)]
            # CUDA ignores everything from the first entry that names no device.
            if not named:
                break
            if gpu.index in named:
                return "visible"
        return "hidden"

    def for_command(self, chosen: Sequence[Gpu]) -> dict[str, str]:
        listed = ",".join(gpu.uuid or str(gpu.index) for gpu in chosen)
        by_bus = {} if all(gpu.uuid for gpu in chosen) else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        return {"CUDA_VISIBLE_DEVICES": listed, **by_bus}
