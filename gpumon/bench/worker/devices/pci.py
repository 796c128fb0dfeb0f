"""PCI addresses, which NVML, sysfs and HIP each write in their own way."""

from __future__ import annotations


def address(bus_id: str) -> tuple[int, int, int]:
    """Parse a PCI address into its domain, bus and device, or raise ValueError."""
    domain, bus, device = (int(part, 16) for part in bus_id.partition(".")[0].split(":"))
    return domain, bus, device


def sysfs_name(bus_id: str) -> str:
    return "{:04x}:{:02x}:{:02x}.0".format(*address(bus_id))
