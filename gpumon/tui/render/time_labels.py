"""The labels along the bottom of a graph: times, events and the names of bursts."""

import math
from collections.abc import Iterator, Sequence

from gpumon import units
from gpumon.observer.events import Event
from gpumon.tui.render.lines import Line
from gpumon.tui.state.axis import Axis
from gpumon.tui.state.board import Board

EVENT_MARKS = {"info": ("•", "normal"), "warn": ("▲", "warning"), "fail": ("✖", "fault")}
# An axis that reaches further back than this has clock times.
_LONGEST_RELATIVE_SECONDS = 610
_CELLS_PER_TICK = 11
_TICK_SECONDS = (
    *(1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30)),
    *(3600 * hours for hours in (1, 2, 3, 6, 12, 24, 48, 168, 720)),
)


def _clock_ticks(board: Board, axis: Axis) -> Iterator[tuple[int, str]]:
    """Yield the cell and text of round times of day, or of elapsed times in an undated replay."""
    start, end = axis.bounds[0], axis.bounds[-1]
    shortest = axis.seconds * _CELLS_PER_TICK / axis.cells
    step = next((seconds for seconds in _TICK_SECONDS if seconds >= shortest), shortest)
    offset = 0.0
    if moment := board.clock_time(start):
        offset = (moment - moment.replace(hour=0, minute=0, second=0, microsecond=0)).seconds
        offset += moment.microsecond / 1e6 - start
    for tick in range(math.ceil((start + offset) / step), math.floor((end + offset) / step) + 1):
        instant = tick * step - offset
        if moment := board.clock_time(instant + 0.5):
            form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 86400 else "%b %d"
            yield axis.cell(instant), format(moment, form)
        elif instant >= 0:
            yield axis.cell(instant), units.duration(instant)


def time_labels(
    board: Board, axis: Axis, bursts: Sequence[tuple[int, int, str]], events: Sequence[Event]
) -> Line:
    """Return a rule as long as the axis. A label that would overlap an earlier one is left out."""
    placed: list[tuple[int, str, str]] = []

    def place(start: int, text: str, ink: str) -> None:
        start = max(0, min(start, axis.cells - len(text)))
        is_free = all(start + len(text) <= x or start >= x + len(other) for x, other, _ in placed)
        if is_free and len(text) <= axis.cells:
            placed.append((start, text, ink))

    lag = round((board.history.now or 0) - board.edge)
    is_relative = not board.recorded and lag + axis.seconds <= _LONGEST_RELATIVE_SECONDS
    if not board.recorded and (is_relative or not lag):
        place(axis.cells, f" -{units.duration(lag)} " if lag else " now ", "quiet")
    end = placed[0][0] if placed else axis.cells

    def mark(event: Event) -> None:
        if axis.bounds[0] < (instant := board.instant_of(event)) <= axis.bounds[-1] + 1:
            place(min(axis.cell(instant), end - 1), *EVENT_MARKS[event.level])

    for event in (event for event in events if event.level != "info"):
        mark(event)
    for first, last, name in reversed(bursts):
        place(min(first, end - len(name)), name.ljust(min(last + 1, end) - first, "━"), "accent")
    for event in events:
        mark(event)
    start_label = [(0, f"-{units.duration(lag + axis.seconds)}")]
    for cell, text in start_label if is_relative else _clock_ticks(board, axis):
        place(cell - len(text) // 2 - 1, f" {text} ", "quiet")
    line: Line = []
    x = 0
    for start, text, ink in sorted(placed):
        line += [("─" * (start - x), "frame"), (text, ink)]
        x = start + len(text)
    return [*line, ("─" * (axis.cells - x), "frame")]
