"""Reading one AMD GPU from sysfs."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpumon.telemetry.amd.clients import Clients
from gpumon.telemetry.readings import Gpu, unaccounted_bytes
from gpumon.telemetry.sensor import (
    BYTES,
    CELSIUS,
    WATTS,
    plausible,
    within,
)
from gpumon.telemetry.source import Depth
from gpumon.telemetry.sysfs import read_int, read_text

_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_GENERATIONS = {"2.5": 1, "5.0": 2, "8.0": 3, "16.0": 4, "32.0": 5, "64.0": 6}
_MI300A = "0x74a0"
_SPLIT_MODES = ("DPX", "TPX", "QPX", "CPX")


def _scaled(path: Path, divisor: float) -> float | None:
    value = read_int(path)
    return value and value / divisor


def _generation(path: Path) -> int | None:
    return _GENERATIONS.get((read_text(path) or "").partition(" ")[0])


def _width(path: Path) -> int | None:
    return within(read_int(path), (1, 32))


def _narrowest(folder: Path, name: str, read: Callable[[Path], int | None]) -> int | None:
    """Along the path to the host: many cards' own files tell of a bridge inside the card."""
    path = (each for each in (folder, *folder.parents) if _PCI_ADDRESS.fullmatch(each.name))
    return min(filter(None, (read(each / name) for each in path)), default=None)


def _link(folder: Path) -> dict[str, int | None]:
    return {
        "pcie_generation": _narrowest(folder, "current_link_speed", _generation),
        "pcie_width": _narrowest(folder, "current_link_width", _width),
        "pcie_max_generation": _narrowest(folder, "max_link_speed", _generation),
        "pcie_max_width": _narrowest(folder, "max_link_width", _width),
        "pcie_replays": read_int(folder / "pcie_replay_count"),
    }


def _shares_memory(folder: Path, integrated: bool) -> bool:
    """An APU's "VRAM" is set aside from the host's. It works in that or in GTT, the larger."""
    own = folder / "mem_info_vram_total"
    size = read_int(own) if own.exists() else 0
    if size == 0 or read_text(folder / "device") == _MI300A:
        return True
    return integrated and (size or 0) < (read_int(folder / "mem_info_gtt_total") or 0)


def _name(folder: Path, root: Path) -> str:
    """Only Instinct cards name themselves; libdrm's list knows most of the others."""
    if name := read_text(folder / "product_name"):
        return name
    device, revision = ((read_text(folder / f) or "")[2:].upper() for f in ("device", "revision"))
    listed = read_text(root / "usr/share/libdrm/amdgpu.ids") or ""
    pattern = rf"^{re.escape(device)},\s*{re.escape(revision)},\s*(.+)$"
    found = re.search(pattern, listed, re.MULTILINE)
    return found[1] if found else f"AMD GPU {device.lower()}".strip()


class AmdCard:
    def __init__(self, folder: Path, root: Path, clients: Clients) -> None:
        self._folder = folder
        self._root = root
        self._clients = clients
        self._identity = Gpu(0, vendor="amd", pci_bus_id=folder.name)
        self._hwmon = folder
        self._thermometers: dict[str | None, str] = {}

    def identity(self) -> Gpu:
        return self._identity

    def read_slowly(self) -> None:
        pass

    def read(self, depth: Depth) -> Gpu:
        folder = self._folder
        if not any((folder / f"mem_info_{pool}_total").exists() for pool in ("vram", "gtt")):
            return replace(self._identity, state="lost")
        if self._identity.name is None or not self._hwmon.exists():
            self._introduce()
        # Reading a sensor would wake a sleeping card, and so keep it from ever sleeping.
        if read_text(folder / "power/runtime_status") == "suspended":
            return replace(self._identity, asleep=True)
        used, total = self._memory()
        if total is None:
            return replace(self._identity, state="lost", fault="amdgpu_error")
        processes = self._clients.of(folder.name)
        hwmon = self._hwmon
        power = _scaled(hwmon / "power1_average", 1e6)
        instant = _scaled(hwmon / "power1_input", 1e6)
        corrected, uncorrected = self._errors()
        readings = {
            "utilization_percent": read_int(folder / "gpu_busy_percent"),
            "dram_active_percent": read_int(folder / "mem_busy_percent"),
            "memory_used_bytes": used,
            "memory_total_bytes": total,
            "power_watts": within(power, WATTS.limits) or instant,
            "power_instant_watts": instant,
            "power_limit_watts": _scaled(hwmon / "power1_cap", 1e6),
            "default_power_limit_watts": _scaled(hwmon / "power1_cap_default", 1e6),
            "temperature_celsius": self._celsius("junction") or self._celsius("edge"),
            "memory_temperature_celsius": self._celsius("mem"),
            "slowdown_margin_celsius": self._margin("junction", "edge"),
            "sm_clock_mhz": _scaled(hwmon / "freq1_input", 1e6),
            "memory_clock_mhz": _scaled(hwmon / "freq2_input", 1e6),
            "fan_percent": _scaled(hwmon / "pwm1", 2.55),
            "ecc_corrected_errors": corrected,
            "ecc_uncorrected_errors": uncorrected,
        }
        if not self._identity.memory_shared:
            readings["memory_unaccounted_bytes"] = unaccounted_bytes(used, processes)
        if not (self._identity.memory_shared or self._identity.integrated):
            readings.update(_link(folder))
        return replace(self._identity, processes=processes, **plausible(Gpu, readings))

    def _introduce(self) -> None:
        folder = self._folder
        self._hwmon = next(folder.glob("hwmon/hwmon*"), folder / "hwmon")
        # By label, since the numbers differ between cards: an MI300 has no temp1.
        labels = self._hwmon.glob("temp*_label")
        self._thermometers = {read_text(each): each.name.removesuffix("_label") for each in labels}
        unique = read_text(folder / "unique_id")
        partition = read_text(folder / "current_compute_partition")
        # The north bridge's voltage, which every APU has but the MI300A.
        integrated = read_text(self._hwmon / "in1_label") == "vddnb"
        self._identity = replace(
            self._identity,
            name=_name(folder, self._root),
            uuid=f"GPU-{unique}" if unique else None,
            serial=read_text(folder / "serial_number") or None,
            firmware=read_text(folder / "vbios_version"),
            integrated=integrated,
            compute_partition=partition if partition in _SPLIT_MODES else None,
            memory_shared=_shares_memory(folder, integrated),
        )

    def _memory(self) -> tuple[int | None, int | None]:
        def pool(name: str) -> tuple[int | None, int | None]:
            used, total = (
                read_int(self._folder / f"mem_info_{name}_{w}") for w in ("used", "total")
            )
            return used, within(total, BYTES.limits) or None

        used, total = pool("vram")
        if self._identity.memory_shared:
            lent_used, lent_total = pool("gtt")
            if lent_used is not None and lent_total:
                return (used or 0) + lent_used, (total or 0) + lent_total
        return used, total

    def _celsius(self, label: str, kind: str = "input") -> float | None:
        if label not in self._thermometers:
            return None
        value = _scaled(self._hwmon / f"{self._thermometers[label]}_{kind}", 1000)
        return within(value, CELSIUS.limits)

    def _margin(self, *labels: str) -> float | None:
        for label in labels:
            if (now := self._celsius(label)) and (critical := self._celsius(label, "crit")):
                return critical - now
        return None

    def _errors(self) -> tuple[int | None, int | None]:
        """The memory controller's corrected and uncorrected errors."""
        text = read_text(self._folder / "ras/umc_err_count") or ""
        counts = {kind: int(n) for kind, n in re.findall(r"(ce|ue): ([0-9]{1,9})\b", text)}
        return counts.get("ce"), counts.get("ue")


def find_cards(root: Path) -> list[AmdCard]:
    """In bus order. An MI300's partitions are cards too, but not PCI devices, and are left out."""
    links = root.glob("sys/class/drm/card*/device")
    folders = {link.resolve() for link in links if re.fullmatch(r"card[0-9]+", link.parent.name)}
    clients = Clients(root)
    return [
        AmdCard(folder, root, clients)
        for folder in sorted(folders, key=lambda each: each.name)
        if _PCI_ADDRESS.fullmatch(folder.name) and (folder / "driver").resolve().name == "amdgpu"
    ]
