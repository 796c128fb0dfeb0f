"""Every result so far, newest first, with all that is known of the selected one."""

import operator
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import DataTable, Static

from gpumon.bench.results import Result
from gpumon.report.bench.tables import HEADER, NUMERIC_COLUMNS, result_row
from gpumon.report.bench.text import result_details
from gpumon.strings import printable
from gpumon.tui.screens.export import ExportScreen
from gpumon.tui.state.board import Board


class ResultsScreen(ExportScreen):
    AUTO_FOCUS = "DataTable"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,r", "app.pop_screen", "Back")]

    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self._table: DataTable[Text] = DataTable(cursor_type="row")
        self._details = Static("No results yet. Go back, and press g or b.", markup=False)
        self._results: list[Result] = []

    def compose_body(self) -> ComposeResult:
        yield self._table
        yield VerticalScroll(self._details, id="details")

    def on_mount(self) -> None:
        # Textual fails on a click on the heading of a table without columns.
        self._table.add_columns(*HEADER, "TIME")

    def update_widgets(self) -> None:
        super().update_widgets()
        results = [result for burst in reversed(self.board.bursts) for result in burst.results]
        if len(results) == len(self._results) and all(map(operator.is_, results, self._results)):
            return
        self._results = results
        self._table.clear(columns=True).add_columns(*HEADER, "TIME")
        for result in results:
            cells = result_row(result)
            cells += [""] * (len(HEADER) - len(cells)) + [f"{result.time.astimezone():%H:%M:%S}"]
            texts = [
                Text(printable(cell), justify="right" if i in NUMERIC_COLUMNS else "left")
                for i, cell in enumerate(cells)
            ]
            self._table.add_row(*texts)

    def on_data_table_row_highlighted(self, event: DataTable.RowHighlighted) -> None:
        if 0 <= event.cursor_row < len(self._results):
            self._details.update(result_details(self._results[event.cursor_row]))
