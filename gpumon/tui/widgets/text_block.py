"""A canvas as tall as its text, for a container that scrolls."""

from collections.abc import Callable

from gpumon.tui.render.lines import Line
from gpumon.tui.state.board import Board
from gpumon.tui.widgets.canvas import Canvas


class TextBlock(Canvas):
    DEFAULT_CSS = "TextBlock { height: 1; }"

    def __init__(self, board: Board, write: Callable[[int], list[Line]]) -> None:
        super().__init__(board)
        self._write = write

    def paint(self, width: int, height: int) -> list[Line]:
        lines = self._write(width)
        # The resize that follows paints the rest.
        self.styles.height = max(1, len(lines))
        return lines
