"""Replay's controls, over a track that shows the whole run and the place in it."""

from textual import events

from gpumon.tui.render.lines import (
    Line,
    as_many_as_fit,
    fit_line,
    length,
    on_ground,
    share,
    strip_cell,
)
from gpumon.tui.replay.playback import Playback
from gpumon.tui.widgets.canvas import Canvas

ROWS = 2
_MARGIN = 1


class Transport(Canvas):
    DEFAULT_CSS = f"Transport {{ height: {ROWS}; }}"

    def __init__(self, playback: Playback) -> None:
        super().__init__(playback.board)
        self._playback = playback
        self._buttons: list[tuple[range, str]] = []
        self._dragging = False
        self._track: tuple[tuple[str, int], str] | None = None

    def paint(self, width: int, height: int) -> list[Line]:
        return [on_ground(self._controls(width), "on-bar"), self._timeline(width - 2 * _MARGIN)]

    def _controls(self, width: int) -> Line:
        playback, button = self._playback, "accent bold on-selected"
        whole = "x" if playback.player.whole_run else " "
        pieces = [
            (" space Pause " if playback.playing else " space Play  ", button, "play"),
            (" ", "normal", ""),
            (" [ ", button, "speed(-1)"),
            (f"{playback.speed:g}×".center(6), "normal bold", ""),
            (" ] ", button, "speed(1)"),
            (" ", "normal", ""),
            (f" w ({whole}) whole run ", button, "whole_run"),
            (" ", "normal", ""),
        ]
        line: Line = []
        self._buttons = []
        for text, ink, action in pieces:
            if action:
                self._buttons.append((range(length(line), length(line) + len(text)), action))
            line.append((text, ink))
        room = width - length(line) - _MARGIN
        times = [(playback.progress(), "normal"), (playback.clock(), "normal bold")]
        if length(times) + 3 > room:
            times[1] = (times[1][0].partition(" ")[2], times[1][1])
        right = as_many_as_fit([[piece] for piece in times if piece[0]], room)
        return fit_line([*line, (" " * (room - length(right)), "normal"), *right], width)

    def _timeline(self, cells: int) -> Line:
        if cells < 1:
            return []
        key, player = (self.board.selected, cells), self._playback.player
        if self._track is None or self._track[0] != key:
            row = "".join(strip_cell(extent, 100, "")[0] for extent in self._playback.load(cells))
            self._track = key, row if row.strip() else "─" * cells
        track = self._track[1]
        head = round((share(player.position, player.length) or 0) * (cells - 1))
        return [
            (" " * _MARGIN, "normal"),
            (track[:head], "accent 3"),
            ("┃", "normal bold"),
            (track[head + 1 :], "frame"),
        ]

    def _seek_to(self, x: int) -> None:
        cells = max(1, self.size.width - 2 * _MARGIN - 1)
        self.call_next(self.app.run_action, f"jump({(x - _MARGIN) / cells})")

    async def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.y:
            self._dragging = True
            self.capture_mouse()
            self._seek_to(event.x)
        elif action := next((action for span, action in self._buttons if event.x in span), None):
            await self.app.run_action(action)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._dragging:
            self._seek_to(event.x)

    def on_mouse_up(self) -> None:
        self._dragging = False
        self.release_mouse()
