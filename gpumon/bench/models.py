"""What known GPU models can do. The figures, each with its source, are in models.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpumon.telemetry.readings import Gpu

# GB/s on one lane in one direction, after the line code and before the packets' headers.
_PCIE_LANE = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}


@dataclass(frozen=True)
class Model:
    name: str
    # Dense TFLOP/s by precision, with `half` for fp16 and bf16, and `bandwidth` in GB/s.
    peak: Mapping[str, float]
    # What healthy cards have been measured at.
    seen: Mapping[str, float]
    # Dense half-precision operations in a clock cycle, with every tensor core at work.
    operations_a_cycle: int | None
    # Its NVLinks are wired in. A PCIe card's need a bridge, which it may well lack.
    sxm: bool
    # The maker's power rating, for a log or a card that gives no limit.
    power_watts: float | None


@cache
def _by_driver_name() -> dict[str, Model]:
    table = json.loads(Path(__file__).with_name("models.json").read_text(encoding="utf-8"))
    models = {}
    for row in table["models"]:
        peak, measured = (
            {key: cited[0] for key, cited in row[k].items()} for k in ("peak", "seen")
        )
        operations = row.get("sms", 0) * row.get("half_ops_per_sm_cycle", 0) or None
        watts = table["power_watts"].get(row["model"])
        model = Model(row["model"], peak, measured, operations, row.get("sxm", False), watts)
        models.update(dict.fromkeys(row["names"], model))
    return models


def find_model(driver_name: str | None) -> Model | None:
    """Return the table's entry for exactly this name. Related models have other figures."""
    return _by_driver_name().get(driver_name or "")


def link_limit(gpu: Gpu) -> float | None:
    """Return the most GB/s that the GPU and its PCIe slot can carry in one direction."""
    lane = _PCIE_LANE.get(gpu.pcie_max_generation or 0)
    if lane is None or not gpu.pcie_max_width or gpu.memory_shared:
        return None
    return lane * gpu.pcie_max_width
