"""An event as a line of text and as JSON."""

from typing import Any

from gpumon.documents.codec import plain
from gpumon.documents.kinds import document
from gpumon.observer.events import Event
from gpumon.report.labels import SIMULATED
from gpumon.strings import printable


def event_document(event: Event, host: str | None, simulated: bool) -> dict[str, Any]:
    return document("event", **plain(event), host={"name": host}, simulated=simulated)


def event_line(event: Event, simulated: bool = False) -> str:
    label = f"{SIMULATED} " * simulated
    time = f"{event.time.astimezone():%b %d %H:%M:%S}"
    return f"{label}{time}  {event.level:<4}  {event.event:<11}  {printable(event.message)}"
