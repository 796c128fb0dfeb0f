"""What every command that opens a dashboard shares."""

import argparse
import gc
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpumon.cli import flags, output
from gpumon.settings import SettingsFile

if TYPE_CHECKING:
    from gpumon.tui.base import MonitorApp


def add_dashboard_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that the live, replay and fleet dashboards share."""
    parser.add_argument("--read-only", action="store_true", help="no bursts and no signals")
    parser.add_argument(
        "--theme",
        choices=["dark", "light"],
        help="default: the one last chosen, or else by COLORFGBG",
    )
    flags.add_ascii_flag(parser)


def _background_is_light() -> bool:
    return os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")


def run_app(
    app: "MonitorApp",
    arguments: argparse.Namespace,
    settings: SettingsFile | None = None,
    on_hangup: Callable[[], object] = lambda: None,
) -> int:
    """Apply the settings and the theme, run the app until it quits, and return its exit code."""
    from gpumon.tui.render import theme
    from gpumon.tui.terminal.hangup import exit_when_terminal_dies

    app.settings = settings or SettingsFile.of_user()
    app.board.graphs = app.settings.values.graphs
    chosen = arguments.theme or app.settings.values.theme
    light = chosen == "light" if chosen else _background_is_light()
    if light and not app.no_color:
        app.theme = theme.LIGHT.name
    if os.name == "posix":
        from gpumon.tui.terminal.driver import diffing_driver

        app.driver_class = diffing_driver(app.no_color, output.wants_ascii())
    exit_when_terminal_dies(on_hangup)
    # Imported objects are never freed, so the garbage collector need not scan them again.
    gc.freeze()
    gc.enable()
    app.run()
    return app.return_code or 0
