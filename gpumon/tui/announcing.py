"""Tells the dashboard's user of events: on the screen, by the bell, and through a notifier."""

from functools import partial

from gpumon.observer.events import Event
from gpumon.report.notifier import Notifier
from gpumon.strings import printable
from gpumon.tui.base import MonitorApp
from gpumon.tui.state.feed import LiveFeed


def announce_events(app: MonitorApp, feed: LiveFeed, notifier: Notifier, rings: bool) -> None:
    def announce(event: Event) -> None:
        if not notifier.wants(event) or (snapshot := feed.board.snapshot) is None:
            return
        notifier.send(event, snapshot.host.name, snapshot.simulated)
        # A fault shows in its GPU's row already, where a message would only cover the screen.
        if event.event != "fault":
            app.notify(printable(event.message), title=event.event.replace("_", " "), markup=False)
        if rings:
            app.bell()

    feed.on_event = announce
    notifier.on_failure = lambda message: app.post(partial(app.warn, message))
