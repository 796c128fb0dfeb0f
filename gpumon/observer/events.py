"""Something that happened to a job or a GPU, and the rule that keeps such news from flooding."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gpumon.observer.jobs import Job
from gpumon.strings import spans
from gpumon.telemetry.job_readings import CodeLocation
from gpumon.telemetry.procfs import short_command

EventName = Literal[
    "job_started",
    "job_ended",
    "stuck",
    "idle",
    "slowed",
    "resumed",
    "slow_gpu",
    "throttled",
    "memory_low",
    "host_memory_low",
    "fault",
]
EventLevel = Literal["info", "warn", "fail"]

STALL_SECONDS = 120.0
# A condition that comes back within this time of its last event is flapping.
FLAPPING_SECONDS = 1800.0


@dataclass(frozen=True, slots=True)
class EventJob:
    id: str
    user: str | None
    command: str | None
    pids: tuple[int, ...]

    @classmethod
    def of(cls, job: Job) -> "EventJob":
        return cls(job.id, job.user, job.command, tuple(job.pids))


@dataclass(frozen=True, slots=True)
class Event:
    time: datetime
    event: EventName
    level: EventLevel
    gpus: tuple[int, ...]
    job: EventJob | None
    message: str
    # For a job that has stopped, the lines at which its processes are, the odd one first.
    where: tuple[CodeLocation, ...] = ()


def gpu_names(indices: Iterable[int]) -> str:
    """Return a text such as "GPU 3" or "GPUs 0-3"."""
    ordered = sorted(indices)
    return f"GPU{'s' * (len(ordered) > 1)} {spans(ordered)}"


def job_name(job: Job) -> str:
    """Return a text such as "train.py on GPUs 0-3", to start a sentence with."""
    script = short_command(job.command or "").partition(" ")[0][:60]
    return f"{script or 'The job'} on {gpu_names(job.gpus)}"


class Conditions:
    """Says when a condition is news: once it has lasted, and not again until it has long gone."""

    def __init__(self) -> None:
        self._since: dict[Hashable, float] = {}
        # When each condition that was reported last held.
        self._reported: dict[Hashable, float] = {}

    def update(self, holding: dict[Hashable, float], now: float) -> list[Hashable]:
        """Take the seconds that each present condition must last, and return those that are new."""
        self._since = {key: self._since.get(key, now) for key in holding}
        self._reported = {
            key: now if key in holding else last
            for key, last in self._reported.items()
            if key in holding or now - last < FLAPPING_SECONDS
        }
        due = [key for key in holding if now - self._since[key] >= holding[key]]
        news = [key for key in due if self._reported.get(key, -math.inf) < now]
        self._reported |= dict.fromkeys(news, now)
        return news
