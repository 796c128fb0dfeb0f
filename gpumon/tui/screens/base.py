"""What every screen of the dashboard has in common."""

from gpumon.tui.base import LiveScreen, MonitorApp
from gpumon.tui.state.board import Board
from gpumon.tui.widgets.canvas import Canvas


class BoardScreen(LiveScreen):
    app: MonitorApp

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.board = board
        self._canvases: list[Canvas] = []

    def on_mount(self) -> None:
        self._canvases = list(self.query(Canvas))

    def on_screen_resume(self) -> None:
        self.redraw()

    def update_widgets(self) -> None:
        for canvas in self._canvases:
            canvas.redraw()
