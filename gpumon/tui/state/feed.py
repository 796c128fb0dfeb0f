"""Where a screen's snapshots come from: this machine, a recording, or other nodes."""

from collections.abc import Callable
from functools import partial

from gpumon.observer.sources import calibrate_in_background
from gpumon.telemetry.sampler import Sampler
from gpumon.tui.state.board import Board

# Makes a change on the app's loop, and then redraws. Safe from any thread.
Post = Callable[[Callable[[], object]], object]


class Feed:
    """By itself, a board that stands still."""

    def __init__(self, board: Board) -> None:
        self.board = board

    def start(self, post: Post) -> None:
        """Called once, on the app's loop."""

    def read_links_of(self, index: int | None) -> None:
        """Also read that GPU's link traffic, which is too slow to read for every GPU."""


class LiveFeed(Feed):
    def __init__(self, sampler: Sampler) -> None:
        super().__init__(Board(sampler.interval, sampler.simulated))
        self._sampler = sampler

    def start(self, post: Post) -> None:
        self._sampler.listen(lambda snapshot: post(partial(self.board.add, snapshot)))
        calibrate_in_background(self.board.observer, self._sampler)
        if self._sampler.latest:
            self.board.add(self._sampler.latest)

    def read_links_of(self, index: int | None) -> None:
        self._sampler.on_show = index
