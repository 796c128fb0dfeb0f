"""Keeping the workers of several GPUs in step."""

import threading
from collections.abc import Callable

from gpumon.bench.worker.failures import cancelled

_POLL_SECONDS = 0.05


class Barrier:
    """Workers with the same jobs start each one together, or one after another.

    A worker's position is twice the number of jobs that it has ended, plus one once it is ready to
    start the next. So a worker that drops out of a job passes it, and holds up nobody.
    """

    def __init__(self, workers: int, cancel: threading.Event) -> None:
        self._positions = [0] * workers
        self._cancel = cancel
        self._changed = threading.Condition()

    @property
    def workers(self) -> int:
        return len(self._positions)

    def await_earlier_jobs(self, job: int) -> None:
        """Wait until every worker has ended its earlier jobs, which preparing would disturb."""
        self._wait(lambda: min(self._positions) >= 2 * job)

    def await_start(self, worker: int, job: int, in_turn: bool) -> None:
        self._move(worker, 2 * job + 1)
        self._wait(lambda: min(self._positions) > 2 * job)
        if in_turn:
            self._wait(lambda: all(position > 2 * job + 1 for position in self._positions[:worker]))

    def end(self, worker: int, job: int) -> None:
        self._move(worker, 2 * job + 2)

    def _move(self, worker: int, position: int) -> None:
        with self._changed:
            self._positions[worker] = position
            self._changed.notify_all()

    def _wait(self, until: Callable[[], bool]) -> None:
        with self._changed:
            while not self._changed.wait_for(until, _POLL_SECONDS):
                if self._cancel.is_set():
                    raise cancelled()
