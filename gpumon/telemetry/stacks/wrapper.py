"""Reads stacks through the `gpumon log --` or `gpumon free --` that started a job.

Under Yama's scope 1, Ubuntu's default, only a process's ancestors may read its memory. py-spy is
never one of them, but the wrapper is. So the wrapper samples with pystack, which works inside the
calling process, when a gpumon of the same user asks it to.
"""

import logging
import os
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import suppress

import msgspec

from gpumon.telemetry import procfs
from gpumon.telemetry.stacks.py_spy import PATIENCE_SECONDS, SAMPLING_SECONDS, Frame, Stack

# One reading takes about 12 ms of the wrapper's CPU.
_PAUSE_SECONDS = 0.15
_PID = struct.Struct("i")
_CREDENTIALS = struct.Struct("iII")


def _address(wrapper_pid: int) -> str:
    return f"\0gpumon/stacks/{wrapper_pid}"


def _peer(connection: socket.socket) -> tuple[int, int]:
    """Return the PID and the user ID of the process at the other end."""
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(raw)
    return pid, uid


def _sample_descendant(pid: int) -> Counter[Stack]:
    """Sample all of a process's threads, without pausing it and without its variables."""
    from pystack.engine import get_process_threads
    from pystack.errors import PystackError

    # Its warnings would land in the job's own output.
    logging.getLogger("pystack").setLevel(logging.CRITICAL + 1)
    samples, end = Counter[Stack](), time.monotonic() + SAMPLING_SECONDS
    while time.monotonic() < end:
        # A stack that changes while it is read can hold any bytes.
        with suppress(PystackError, RuntimeError, ValueError, LookupError, MemoryError):
            for thread in get_process_threads(pid, stop_process=False):
                codes = [frame.code for frame in thread.frames]
                if stack := tuple(Frame(c.scope, c.filename, c.location.lineno) for c in codes):
                    samples[stack] += 1
        time.sleep(_PAUSE_SECONDS)
    return samples


def _answer(connection: socket.socket) -> None:
    with connection, suppress(OSError, struct.error, ImportError):
        connection.settimeout(PATIENCE_SECONDS)
        (pid,) = _PID.unpack(connection.recv(_PID.size))
        if os.getpid() in procfs.ancestors(pid):
            connection.sendall(msgspec.json.encode(list(_sample_descendant(pid).items())))


def _accept(listener: socket.socket) -> None:
    with listener, suppress(OSError):
        while True:
            connection, _ = listener.accept()
            if _peer(connection)[1] == os.getuid():
                threading.Thread(target=_answer, args=(connection,), daemon=True).start()
            else:
                connection.close()


def offer_stacks() -> None:
    """From now on, sample this process's descendants whenever the same user asks."""
    with suppress(OSError):
        listener = socket.create_server(_address(os.getpid()), family=socket.AF_UNIX)
        threading.Thread(target=_accept, args=(listener,), daemon=True).start()


def sample(pid: int) -> Counter[Stack]:
    """Ask the wrapper above a process for its stacks. Without an answer, the result is empty."""
    for ancestor in procfs.ancestors(pid):
        with socket.socket(socket.AF_UNIX) as connection, suppress(OSError, msgspec.DecodeError):
            connection.settimeout(SAMPLING_SECONDS + PATIENCE_SECONDS)
            connection.connect(_address(ancestor))
            # Anyone can take an abstract socket's name.
            if _peer(connection)[0] == ancestor:
                connection.sendall(_PID.pack(pid))
                with connection.makefile("rb") as answer:
                    counts = msgspec.json.decode(answer.read(), type=list[tuple[Stack, int]])
                return Counter(dict(counts))
    return Counter()
