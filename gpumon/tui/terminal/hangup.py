"""Exits cleanly on a signal, or when the terminal is closed."""

import asyncio
import os
import select
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from textual.app import App

_ENDING = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM")


def exit_on_signals(app: "App[Any]") -> None:
    """Exit on a signal without leaving the terminal in raw mode. Call this on the app's loop."""
    for name in _ENDING:
        # A signal that is ignored, as under nohup, stays ignored.
        with suppress(AttributeError, NotImplementedError, RuntimeError):
            if signal.getsignal(number := getattr(signal, name)) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, app.exit, None, 128 + number)


def exit_when_terminal_dies(finish: Callable[[], object]) -> None:
    """Call `finish` and exit at once when the terminal hangs up.

    A dropped SSH connection may send no SIGHUP, and Textual would spin on the dead terminal.
    """
    if not hasattr(select, "poll"):
        return

    def watch() -> None:
        poller = select.poll()
        poller.register(0, 0)  # a hangup is reported without being asked for
        if any(events & select.POLLHUP for _, events in poller.poll()):
            finish()
            os._exit(128 + signal.SIGHUP)

    threading.Thread(target=watch, name="gpumon-terminal", daemon=True).start()
