"""The time window, the pause and the cursor, which every screen with graphs has."""

from typing import ClassVar

from textual.binding import Binding, BindingType

from gpumon.tui.screens.base import BoardScreen

TIME_BINDINGS = [
    Binding("plus,equals_sign", "window(1)", "Window", key_display="+-"),
    Binding("minus", "window(-1)", show=False),
    Binding("space", "pause", "Pause"),
    Binding("comma", "cursor(-1)", "Cursor", key_display=",."),
    Binding("full_stop", "cursor(1)", show=False),
    Binding("less_than_sign", "cursor(-10)", show=False),
    Binding("greater_than_sign", "cursor(10)", show=False),
]
BACK: list[BindingType] = [Binding("escape", "app.pop_screen", "Back")]


class TimelineScreen(BoardScreen):
    """A screen with graphs. A subclass adds `TIME_BINDINGS` at its place in the key bar."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,left", "move(-1)", show=False),
        Binding("down,right", "move(1)", show=False),
        Binding("home,pageup", "move(-1000)", show=False),
        Binding("end,pagedown", "move(1000)", show=False),
    ]

    def action_move(self, steps: int) -> None:
        self.board.move_selection(steps)
        self.redraw()

    def action_window(self, steps: int) -> None:
        self.board.step_window(steps)
        self.redraw()

    def action_pause(self) -> None:
        if self.board.paused_at is None:
            self.board.pause()
        else:
            self.board.resume()
        self.redraw()

    def action_cursor(self, steps: int) -> None:
        self.board.move_cursor(steps)
        self.redraw()
