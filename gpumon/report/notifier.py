"""Sends events to Apprise URLs and to the user's command, each on a thread of its own."""

import logging
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from gpumon.documents.codec import dumps
from gpumon.errors import UsageError
from gpumon.observer.events import Event
from gpumon.report.events import event_document
from gpumon.report.labels import SIMULATED
from gpumon.strings import printable

_MOST_WAITING = 100
_COMMAND_SECONDS = 60
_APPRISE_TYPES = {"info": "info", "warn": "warning", "fail": "failure"}

_Document = dict[str, Any]
# Sends one event, and returns why that failed, if it did.
_Send = Callable[[_Document], str | None]


def _open_url(url: str, name: str) -> _Send:
    """Return a function that sends events to an Apprise URL. Errors call the URL `name`."""
    try:
        import apprise
    except ImportError:
        raise UsageError("Notifications need Apprise. Run `pip install apprise`.") from None
    # Its log would show the URL, which usually holds a secret.
    logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
    service = apprise.Apprise()
    if not service.add(url):
        raise UsageError(f"Apprise does not understand {name}. An example is ntfy://your-topic.")

    def send(event: _Document) -> str | None:
        label = f"{SIMULATED} " * event["simulated"]
        is_sent = service.notify(
            title=printable(f"{label}gpumon on {event['host']['name']}: {event['event']}"),
            body=printable(event["message"]),
            notify_type=apprise.NotifyType(_APPRISE_TYPES[event["level"]]),
            body_format=apprise.NotifyFormat.TEXT,
        )
        return None if is_sent else "it could not be reached, or refused the message"

    return send


def _run_command(command: str, event: _Document) -> str | None:
    """Run the user's command with the event on its stdin, and return why it failed, if it did.

    Nothing of the event goes into the command line.
    """
    with subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as child:
        try:
            child.communicate(f"{dumps(event)}\n".encode(errors="replace"), _COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            return f"it ran for more than {_COMMAND_SECONDS} s"
    return f"it ended with exit code {child.returncode}" if child.returncode else None


class _Receiver:
    """Sends queued events to one URL or command, and reports its first failure."""

    def __init__(self, name: str, send: _Send, report: Callable[[str], object]) -> None:
        self.has_failed = False
        self._name, self._send, self._report = name, send, report
        self._waiting: queue.SimpleQueue[_Document | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="gpumon-notify", daemon=True)
        self._thread.start()

    def put(self, event: _Document | None) -> None:
        """Queue an event. None asks the thread to stop once everything is sent."""
        if event is None or self._waiting.qsize() < _MOST_WAITING:
            self._waiting.put(event)
        else:
            self._fail("it is too slow to keep up")

    def wait(self, seconds: float) -> None:
        self._thread.join(max(0, seconds))
        if self._thread.is_alive():
            self._fail("it did not answer before gpumon ended", is_last=True)

    def _run(self) -> None:
        while event := self._waiting.get():
            try:
                cause = self._send(event)
            except OSError as error:
                cause = error.strerror
            if cause:
                self._fail(cause)

    def _fail(self, cause: str, is_last: bool = False) -> None:
        if not self.has_failed:
            self.has_failed = True
            later = "" if is_last else "Later ones are still tried. "
            with suppress(RuntimeError):  # The dashboard may have gone.
                self._report(
                    f"An event was not sent to {self._name}: {cause}. "
                    f"{later}`gpumon watch --test` checks the set-up."
                )


class Notifier:
    """Sends events to all receivers.

    A slow or failing one delays nothing, and is reported once to `on_failure`.
    """

    def __init__(
        self, urls: Sequence[str], commands: Sequence[str], names: Collection[str]
    ) -> None:
        """`names` are the events to send. By default they are warnings, failures and jobs' ends."""
        self.on_failure: Callable[[str], object] = lambda message: None
        self._names = names
        senders: dict[str, _Send] = {}
        for number, url in enumerate(urls, 1):
            scheme, separator, _ = url.partition("://")
            kind = f" ({scheme}://…)" if separator and scheme.isalnum() else ""
            name = f"notification URL {number}{kind}"
            senders[name] = _open_url(url, name)
        for number, command in enumerate(commands, 1):
            senders[f"--exec command {number}"] = partial(_run_command, command)
        self._receivers = [
            _Receiver(name, send, lambda message: self.on_failure(message))
            for name, send in senders.items()
        ]

    @property
    def has_receivers(self) -> bool:
        return bool(self._receivers)

    def wants(self, event: Event) -> bool:
        if self._names:
            return event.event in self._names
        return event.level != "info" or event.event == "job_ended"

    def send(self, event: Event, host: str, simulated: bool) -> None:
        if self.wants(event):
            self.send_document(event_document(event, host, simulated))

    def send_document(self, event: _Document) -> None:
        for receiver in self._receivers:
            receiver.put(event)

    def close(self, seconds: float = 10) -> bool:
        """Wait for what is still to be sent, and return whether everything was."""
        deadline = time.monotonic() + seconds
        receivers, self._receivers = self._receivers, []
        for receiver in receivers:
            receiver.put(None)
        for receiver in receivers:
            receiver.wait(deadline - time.monotonic())
        return not any(receiver.has_failed for receiver in receivers)
