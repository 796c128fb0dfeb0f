"""Forked copies of the worker, for a job that needs several processes."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe
from typing import Callable

from .channel import die_with_parent


@contextmanager
def forked(count: int, work: Callable[[int, Connection], object]) -> Iterator[list[Connection]]:
    """Fork `count` children, and yield a connection to each. They run `work(number, connection)`.

    multiprocessing.Process will not do: it closes the child's stdin, whose lock a thread holds.
    """
    children: dict[int, Connection] = {}
    try:
        for number in range(count):
            ours, theirs = Pipe()
            if not (pid := os.fork()):
                try:
                    die_with_parent()
                    ours.close()
                    work(number, theirs)
                finally:
                    os._exit(1)
            theirs.close()
            children[pid] = ours
        yield list(children.values())
    finally:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)
