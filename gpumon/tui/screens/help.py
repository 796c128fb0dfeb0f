"""The keys, and what each figure means."""

from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from gpumon.tui.screens.base import BoardScreen


class HelpScreen(BoardScreen):
    AUTO_FOCUS = "VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,question_mark", "app.pop_screen", "Back")
    ]

    def compose_body(self) -> ComposeResult:
        text = Path(__file__).with_name("help.txt").read_text(encoding="utf-8")
        yield VerticalScroll(Static(text), id="help")
