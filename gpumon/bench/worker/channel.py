"""The worker's connection to its parent. Messages arrive on stdin and leave on stdout."""

from __future__ import annotations

import ctypes
import os
import queue
import signal
import sys
import threading
from typing import Any

from .protocol import WorkerMessage, decode, encode

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """Have the kernel kill this process, which works even while a call hangs holding the GIL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


class Channel:
    def __init__(self) -> None:
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._inbox: queue.Queue[Any] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, report: WorkerMessage) -> None:
        self._out.write(b"\n" + encode(report))
        self._out.flush()

    def receive(self) -> Any:
        return self._inbox.get()

    def _listen(self) -> None:
        try:
            for line in sys.stdin.buffer:
                self._inbox.put(decode(line))
        finally:
            # The parent is done or dead. This also covers a wrapper script between the two.
            os._exit(0)
