"""Print events as they happen: a job ends or sticks, memory runs out, a GPU has a fault.

gpumon watch --notify ntfy://your-topic     be told on your phone
gpumon watch --pid 4101                     follow one job, and sum it up when it ends
gpumon watch --exec ./page.sh --test        send a test message, and exit
"""

import argparse
import os
import queue
import signal
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime, timezone

from gpumon.cli import event_flags, flags, output
from gpumon.documents.codec import dumps
from gpumon.errors import GpumonError, UsageError
from gpumon.observer.events import Event
from gpumon.observer.observer import Observer
from gpumon.observer.sources import connect_sources
from gpumon.report.events import event_document, event_line
from gpumon.report.notifier import Notifier
from gpumon.settings import SettingsFile
from gpumon.strings import counted
from gpumon.telemetry import procfs
from gpumon.telemetry.readings import Snapshot
from gpumon.telemetry.sampler import Sampler
from gpumon.telemetry.source import Depth

_MOST_WAITING = 600
# Events take minutes to build up, so sampling more often would only cost CPU.
_INTERVAL_SECONDS = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_source_flags(parser)
    flags.add_job_flags(parser)
    flags.add_interval_flag(parser, default=None, usual=_INTERVAL_SECONDS)
    flags.add_json_flag(parser)
    parser.add_argument(
        "--pid",
        type=flags.whole_number(1, 2**22),
        help="follow only the job of this process or launcher, and end with it",
    )
    event_flags.add_event_flags(parser)
    parser.add_argument("--test", action="store_true", help="send a test message, and exit")


def _send_test(notifier: Notifier) -> int:
    if not notifier.has_receivers:
        raise UsageError("There is nowhere to send a test. Add --notify URL or --exec COMMAND.")
    message = "This is a test. gpumon's events will arrive here."
    event = Event(datetime.now(timezone.utc), "resumed", "info", (), None, message)
    notifier.send_document(event_document(event, os.uname().nodename, False) | {"event": "test"})
    if not notifier.close(30):
        raise GpumonError("The test message did not reach every receiver.")
    output.say("The test message was sent.")
    return 0


class _FollowedJob:
    """The jobs that a process is a part of, or has started."""

    def __init__(self, pid: int) -> None:
        self.ids: set[str] = set()
        self.gpus: set[int] = set()
        self._pid = pid
        self._start = self._start_ticks()
        self._is_on_gpu = False
        if self._start is None:
            raise UsageError(f"There is no process {pid}. `gpumon status` lists those on the GPUs.")

    def _start_ticks(self) -> int | None:
        stat = procfs.read_stat(self._pid)
        return stat.start_ticks if stat and stat.state != b"Z" else None

    def goes_on(self, observer: Observer) -> bool:
        """Note the jobs that belong to the process, and return whether there is more to come."""
        jobs = observer.jobs
        for job in jobs:
            if job.id in self.ids or any(self._is_family(pid) for pid in job.pids):
                self.ids.add(job.id)
                self.gpus |= set(job.gpus)
                self._is_on_gpu |= self._pid in job.pids
        # A launcher may still start its ranks, or start them again.
        may_start = not self._is_on_gpu and self._start_ticks() == self._start
        own = [job for job in jobs if job.id in self.ids]
        # A GPU that is lost never shows that its job has ended.
        if any(
            finding.rule == "state" and finding.gpu in self.gpus for finding in observer.findings
        ):
            own = [job for job in own if any(map(procfs.read_stat, job.pids))]
        return may_start or bool(own)

    def _is_family(self, pid: int) -> bool:
        return pid == self._pid or self._pid in procfs.ancestors(pid)

    def concerns(self, event: Event) -> bool:
        """Return whether an event is about the followed job, its GPUs or the whole node."""
        if event.job and event.job.id in self.ids:
            return True
        is_of_hardware = event.job is None or event.event in ("fault", "throttled", "memory_low")
        return is_of_hardware and (not event.gpus or bool(self.gpus & set(event.gpus)))


def _follow(
    job: _FollowedJob,
    sampler: Sampler,
    observer: Observer,
    tell: Callable[[Event], bool],
    as_json: bool,
) -> None:
    """Pass one job's events to `tell` until the job ends, and then print its summary."""
    from gpumon.recording.job import LiveSummary
    from gpumon.recording.summary import summary_document, summary_text

    # The sampler's thread passes on each event, and None after each snapshot.
    news: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    live = LiveSummary(sampler, observer, news.put)
    live.start()
    sampler.listen(lambda snapshot: news.put(None))
    with suppress(KeyboardInterrupt):
        while True:
            event, goes_on = news.get(), job.goes_on(observer)
            if event and job.concerns(event) and not tell(event):
                return
            if event is None and not goes_on and news.empty():
                break
    summary = live.finish()
    summary.events = [event for event in summary.events if job.concerns(event)]
    summary.jobs = {name: totals for name, totals in summary.jobs.items() if name in job.ids}
    summary.gpus = {index: tally for index, tally in summary.gpus.items() if index in job.gpus}
    summary.diagnoses = [gpu for gpu in summary.diagnoses if gpu.index in job.gpus]
    output.emit(dumps(summary_document(summary)) if as_json else summary_text(summary))


def _announce(first: Snapshot) -> None:
    for problem in first.problems:
        output.say(problem)
    output.say(f"Watching {counted(len(first.gpus), 'GPU')}. Ctrl+C ends it.")


def run(arguments: argparse.Namespace) -> int:
    settings = SettingsFile.of_user()
    for problem in settings.problems:
        output.say(problem)
    arguments.interval = arguments.interval or settings.values.interval or _INTERVAL_SECONDS
    notifier = event_flags.open_notifier(arguments, settings.values.notify)
    if arguments.test:
        return _send_test(notifier)
    job = _FollowedJob(arguments.pid) if arguments.pid else None
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    with closing(notifier), closing(flags.open_sampler(arguments)) as sampler:
        first = sampler.settled_snapshot(on_wait=output.say)
        _announce(first)
        observer = Observer(arguments.stall_seconds, sampler.interval, whole_run=job is not None)
        connect_sources(observer, sampler)

        def tell(event: Event) -> bool:
            """Return whether anybody still reads stdout, or receives the events."""
            host, simulated = first.host.name, first.simulated
            notifier.send(event, host, simulated)
            as_json = dumps(event_document(event, host, simulated))
            is_read = output.emit(as_json if arguments.json else event_line(event, simulated))
            if settings.values.bell and notifier.wants(event) and sys.stderr.isatty():
                print("\a", end="", file=sys.stderr, flush=True)
            return is_read or notifier.has_receivers

        if job:
            _follow(job, sampler, observer, tell, arguments.json)
            return 0
        sampler.depth = Depth.USUAL
        for snapshot in sampler.stream(_MOST_WAITING):
            if not all(map(tell, observer.add(snapshot))):
                break
    return 0
