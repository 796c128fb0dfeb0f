"""The dialog in which the user chooses the main screen's graphs."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import SelectionList

from gpumon.tui.base import MonitorApp
from gpumon.tui.render import metrics
from gpumon.tui.render.device_graphs import USUAL_GRAPHS
from gpumon.tui.state.board import Board


class SeriesScreen(ModalScreen[None]):
    app: MonitorApp
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,s", "dismiss"),
        Binding("q", "app.quit"),
    ]
    DEFAULT_CSS = """
    SeriesScreen {
        align: center middle;
        background: transparent;
        SelectionList, SelectionList:focus {
            width: 40; height: auto; border: round $accent; scrollbar-size-vertical: 1;
        }
    }
    """

    def __init__(self, board: Board) -> None:
        super().__init__()
        self._board = board

    def compose(self) -> ComposeResult:
        shown = self._board.graphs or USUAL_GRAPHS
        # Those that are shown come first, so that saving keeps the order that the file gave.
        names = dict.fromkeys([*shown, *metrics.ALL])
        choices = SelectionList(*((metrics.ALL[n].titles[0], n, n in shown) for n in names))
        choices.border_title, choices.border_subtitle = "Graphs", "Space chooses, Esc closes"
        yield choices

    def on_selection_list_selection_toggled(
        self, event: SelectionList.SelectionToggled[str]
    ) -> None:
        self._board.graphs = tuple(event.selection_list.selected)
        self.app.settings.save("graphs", list(self._board.graphs))
        self.app.redraw()
