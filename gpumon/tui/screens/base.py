"""What every screen of the dashboard has in common."""

from textual.app import ComposeResult

from gpumon.tui.base import LiveScreen, MonitorApp
from gpumon.tui.state.board import Board
from gpumon.tui.widgets.canvas import Canvas
from gpumon.tui.widgets.keys import KeyBar
from gpumon.tui.widgets.title import TitleBar


class BoardScreen(LiveScreen):
    app: MonitorApp

    def __init__(self, board: Board) -> None:
        super().__init__()
        self.board = board
        self._canvases: list[Canvas] = []

    def compose(self) -> ComposeResult:
        yield TitleBar(self.board)
        yield from self.compose_body()
        yield KeyBar(self.board)

    def compose_body(self) -> ComposeResult:
        """Yield the widgets between the title bar and the key bar."""
        raise NotImplementedError

    def on_mount(self) -> None:
        self._canvases = list(self.query(Canvas))

    def on_screen_resume(self) -> None:
        self.redraw()

    def update_widgets(self) -> None:
        for canvas in self._canvases:
            canvas.redraw()

    def action_toggle_all(self) -> None:
        self.board.all_gpus = not self.board.all_gpus
        self.redraw()
