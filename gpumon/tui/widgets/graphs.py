"""A grid of graphs."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from textual import events
from textual.geometry import Region

from gpumon.tui.render.graph import LEFT_MARGIN, Graph, GraphSpec
from gpumon.tui.render.lines import Line, fit_line
from gpumon.tui.state.board import Board
from gpumon.tui.widgets.canvas import Canvas

Grid = list[list[GraphSpec]]


def arrange(specs: Sequence[GraphSpec], width: int, height: int) -> Grid:
    """Split graphs into the rows that give each most room, at five cells across for one down."""

    def room(across: int) -> float:
        rows = math.ceil(len(specs) / across)
        return min((width // across - LEFT_MARGIN) / 5, height // rows - 2)

    if not specs:
        return []
    # Graphs of one width span the same time, so an even number of them gets even rows.
    choices = [n for n in range(1, len(specs) + 1) if len(specs) % 2 or len(specs) % n == 0]
    rows = math.ceil(len(specs) / max(choices, key=room))
    return [list(specs[start:end]) for start, end in _divide(len(specs), rows)]


def _divide(size: int, parts: int) -> list[tuple[int, int]]:
    return list(pairwise(size * part // parts for part in range(parts + 1)))


class Graphs(Canvas):
    """A click on a graph selects its GPU if the grid shows several, and else places the cursor."""

    DEFAULT_CSS = "Graphs { height: 1fr; }"

    def __init__(self, board: Board, grid: Callable[[int, int], Grid]) -> None:
        """`grid` is given the width and height, and returns the rows of graphs to draw."""
        super().__init__(board)
        self._grid = grid
        self._drawn: dict[Region, tuple[Graph, GraphSpec]] = {}

    def paint(self, width: int, height: int) -> list[Line]:
        grid, previous, self._drawn = self._grid(width, height), self._drawn, {}
        lines: list[Line] = [[] for _ in range(height)]
        for specs, (top, bottom) in zip(grid, _divide(height, len(grid) or 1), strict=False):
            for spec, (left, right) in zip(specs, _divide(width, len(specs)), strict=True):
                region = Region(left, top, right - left, bottom - top)
                graph = previous[region][0] if region in previous else Graph(self.board)
                self._drawn[region] = graph, spec
                drawn = graph.lines(spec, *region.size)
                for y in range(region.height):
                    lines[top + y] += fit_line(drawn[y] if y < len(drawn) else [], region.width)
        return lines

    def on_click(self, event: events.Click) -> None:
        gpus = {spec.device for _, spec in self._drawn.values() if spec.device.indices}
        for region, (graph, spec) in self._drawn.items():
            if not region.contains(event.x, event.y):
                continue
            cell = event.x - region.x - LEFT_MARGIN
            if len({gpu.whole for gpu in gpus}) > 1 and spec.device != self.board.selected:
                self.board.select(spec.device)
            elif graph.axis and 0 <= cell < graph.axis.cells:
                self.board.place_cursor(graph.axis.bounds[cell + 1])
        self.app.redraw()
