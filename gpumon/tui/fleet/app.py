"""The fleet view: a row for each node, and a way into each node's own dashboard."""

import signal
import subprocess
from collections.abc import Callable

from gpumon.fleet.watch import FleetWatch
from gpumon.tui.base import MonitorApp
from gpumon.tui.fleet.node_list import NodeList
from gpumon.tui.fleet.screen import FleetScreen

_TERMINATED = 128 + signal.SIGTERM


def _run_on_terminal(command: list[str]) -> tuple[int, bool]:
    """Run `command` on this terminal. Return its exit code, and whether SIGTERM arrived."""
    with subprocess.Popen(command) as child:
        received: list[int] = []

        def pass_on(number: int, frame: object) -> None:
            received.append(number)
            child.terminate()

        # Until ssh has the terminal in raw mode, Ctrl+C reaches this process too.
        numbers = (signal.SIGINT, signal.SIGTERM)
        previous = {number: signal.signal(number, pass_on) for number in numbers}
        try:
            return child.wait(), signal.SIGTERM in received
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


class FleetApp(MonitorApp):
    def __init__(self, fleet: FleetWatch, dashboard_of: Callable[[str], list[str]]) -> None:
        """`dashboard_of` gives the command that opens a node's dashboard."""
        self._list = NodeList(fleet)
        super().__init__(self._list)
        self._dashboard_of = dashboard_of

    def get_default_screen(self) -> FleetScreen:
        return FleetScreen(self._list)

    def on_fleet_screen_opened(self, message: FleetScreen.Opened) -> None:
        with self.suspend():
            print(f"gpumon: opening {message.node}; q there comes back here.", flush=True)
            code, terminated = _run_on_terminal(self._dashboard_of(message.node))
        if terminated:
            self.exit(None, _TERMINATED)
        elif code:
            warning = f"The dashboard on {message.node} ended with exit code {code}."
            self.notify(warning, severity="warning", markup=False)
        # The visit may have mended something, as by accepting a host key.
        self._list.fleet.retry_now()
