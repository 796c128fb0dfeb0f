"""A framed graph of one series over time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from gpumon import plot
from gpumon.telemetry.device import CPU, Device
from gpumon.telemetry.slices import Extent
from gpumon.tui.render.lines import Line, length, merged
from gpumon.tui.render.metrics import Metric
from gpumon.tui.render.theme import SHADES
from gpumon.tui.render.time_labels import time_labels
from gpumon.tui.state.axis import Axis, ScrollingColumns
from gpumon.tui.state.board import Board

# The frame and the scale's labels, to the left of the first column.
LEFT_MARGIN = 5
_FEWEST_CELLS = 6
# By the history's throttle level. The glyphs differ too, for terminals without colour.
_THROTTLE_MARKS = [("·", "frame"), ("░", "quiet"), ("▒", "warning"), ("█", "fault")]


class GraphSpec(NamedTuple):
    """What a graph shows."""

    device: Device
    metric: Metric
    # From the longest to the shortest. The first that fits is used.
    titles: Sequence[str]
    title_ink: str = "normal"
    # The figures in the top border, from the longest to the shortest. By default, the reading.
    values: Sequence[str] = ()
    # The top of the scale. By default the device's limit, or else a round figure above the data.
    top: float | None = None
    shows_throttling: bool = False
    # Returns the columns between the given bounds, for a series that is not in the history.
    source: Callable[[Sequence[float]], list[Extent | None]] | None = None


def round_ceiling(highest: float, scale: float) -> float:
    """Return the next 1, 2 or 5 units at or above `highest`."""
    highest = max(1, highest / scale)
    power: float = 10 ** math.floor(math.log10(highest))
    return scale * next(step * power for step in (1, 2, 5, 10) if step * power >= highest)


def _values(board: Board, spec: GraphSpec, under_cursor: Extent | None) -> Sequence[str]:
    # Where the cursor is on the sample that the table shows, the two must agree.
    if board.cursor is None or (board.snapshot and abs(board.cursor - board.snapshot.instant) < 1):
        return spec.values or spec.metric.describe(board.readings.get(spec.device))
    ends = (under_cursor.low, under_cursor.high) if under_cursor else (None, None)
    low, high = map(spec.metric.unit.format, ends)
    return [f"│{low}" if low == high else f"│{low}–{high}"]


def _top_border(spec: GraphSpec, values: Sequence[str], width: int) -> Line:
    # A few cells are left spare, so that the title does not flicker between its forms.
    room = width - 7 - max(6, len(values[-1]))
    title = next((text for text in spec.titles if len(text) <= room), spec.titles[-1])
    value = next((text for text in values if len(title) + len(text) <= width - 8), values[-1])
    title = f" {title} "[: max(0, width - 4 - len(value))]
    rule = "─" * (width - 4 - len(title) - len(value))
    return [
        ("╭", "frame"),
        (title, spec.title_ink),
        (rule + " ", "frame"),
        (value, f"{spec.metric.ink} bold"),
        (" ╮", "frame"),
    ]


def _scale_labels(top: float, symbol: str, rows: int) -> list[str]:
    labels = [""] * rows
    if rows >= 3:
        labels[1] = symbol
    labels[-1] = "0"
    labels[0] = f"{round(top, 1):g}" if top < 10 else f"{top:.0f}"
    labels[0] = f"{top / 1000:.0f}k" if top >= 10_000 else labels[0]
    return [label.rjust(LEFT_MARGIN - 2).ljust(LEFT_MARGIN - 1) for label in labels]


def _burst_spans(board: Board, device: Device, axis: Axis) -> list[tuple[int, int, str]]:
    """Return the first cell, the last cell and the name of each burst that is in view."""
    spans = ((burst.spans.get(device), burst) for burst in board.bursts)
    return [
        (axis.cell(span.start), axis.cell(span.end), burst.title)
        for span, burst in spans
        if span and span.end > axis.bounds[0] and span.start <= axis.bounds[-1]
    ]


def _inked(row: str, ink: str, bursts: list[tuple[int, int, str]], cursor: int | None) -> Line:
    if not bursts and cursor is None:
        return [(row, ink)]
    cells = [(glyph, ink) for glyph in row]
    for first, last, _ in bursts:
        cells[first : last + 1] = [(glyph, f"{ink} on-burst") for glyph in row[first : last + 1]]
    if cursor is not None:
        cells[cursor] = ("│", "normal bold")
    return merged(cells)


class Graph:
    """Draws a graph again and again, and keeps the columns that a new sample does not change."""

    def __init__(self, board: Board) -> None:
        self.axis: Axis | None = None
        self._board = board
        self._extents = ScrollingColumns[Extent | None]()
        self._picture = ScrollingColumns[str]()

    def lines(self, spec: GraphSpec, width: int, height: int) -> list[Line]:
        board, metric = self._board, spec.metric
        rows, cells = height - 2 - spec.shows_throttling, width - LEFT_MARGIN - 1
        if rows < 1 or cells < _FEWEST_CELLS:
            return [_top_border(spec, _values(board, spec, None), width)]
        self.axis = axis = board.axis(cells)
        now, key = board.history.now or 0, (spec.device, metric.name, board.history.revision)
        source = spec.source or partial(board.history.columns, spec.device, metric.name)
        extents = self._extents.update(key, axis, now, source)
        top = spec.top or metric.ceiling or board.ceilings.get((spec.device, metric.name))
        top = top or round_ceiling(max(e.high if e else 0 for e in extents), metric.unit.scale)

        def draw(bounds: Sequence[float]) -> list[str]:
            return plot.area_columns(extents[1 - len(bounds) :], top, rows)

        texts, ink = [" " * cells] * rows, metric.ink
        if any(extents):
            labels = _scale_labels(top / metric.unit.scale, metric.unit.symbol, rows)
            if plot.is_loaded():
                columns = self._picture.update((key, rows, top), axis, now, draw)
                texts = ["".join(row) for row in zip(*columns, strict=True)]
        else:
            labels, ink = [" " * (LEFT_MARGIN - 1)] * rows, "quiet"
            texts[(rows - 1) // 2] = self._why_empty(spec, cells).center(cells)[:cells]
        bursts = _burst_spans(board, spec.device, axis)
        cursor = None if board.cursor is None else axis.cell(board.cursor)
        body = [
            [(label, "quiet"), *_inked(text, f"{ink} {y * SHADES // rows}", bursts, cursor)]
            for y, (label, text) in enumerate(zip(labels, texts, strict=True))
        ]
        if spec.shows_throttling:
            levels = board.history.columns(spec.device, "throttle", axis.bounds)
            marks = (_THROTTLE_MARKS[int(e.high)] if e else (" ", "frame") for e in levels)
            body.append([("thr ", "quiet"), *merged(marks)])
        values = _values(board, spec, None if cursor is None else extents[cursor])
        events = [e for e in board.events if spec.device.gpu in e.gpus or not e.gpus]
        times = time_labels(board, axis, bursts, events if board.snapshot else ())
        return [
            _top_border(spec, values, width),
            *([("│", "frame"), *line, ("│", "frame")] for line in body),
            [("╰" + "─" * (width - 2 - length(times)), "frame"), *times, ("╯", "frame")],
        ]

    def _why_empty(self, spec: GraphSpec, cells: int) -> str:
        if self._board.snapshot is None:
            return ""
        is_host_power = (spec.device, spec.metric.name) == (CPU, "power")
        return "not exposed by the kernel" if is_host_power and cells >= 26 else "no reading"
