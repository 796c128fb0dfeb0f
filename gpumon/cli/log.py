"""Stream snapshots as JSON Lines or CSV, or watch over a command.

  gpumon log --output job.jsonl.gz     record until Ctrl+C; open it with `gpumon replay`
  gpumon log -- python train.py        run the command, then sum up its GPUs on stderr

With a command, snapshots go only to --output, and the exit code is the command's.
"""

import argparse
import os
import select
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from gpumon.cli import event_flags, flags, output
from gpumon.documents.codec import dumps
from gpumon.documents.kinds import document
from gpumon.errors import GpumonError, UsageError
from gpumon.observer.events import Event
from gpumon.observer.observer import Observer
from gpumon.observer.sources import connect_sources
from gpumon.telemetry.readings import Snapshot
from gpumon.telemetry.sampler import Sampler
from gpumon.telemetry.stacks.wrapper import offer_stacks

if TYPE_CHECKING:
    from gpumon.recording.job import LiveSummary
    from gpumon.recording.recorder import Recorder
    from gpumon.report.notifier import Notifier

_EventListener = Callable[[Event], object]

TAKES_COMMAND = True

# A reader that has stopped for long gets a gap, and memory stays flat.
_MOST_WAITING = 600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_source_flags(parser)
    flags.add_job_flags(parser)
    flags.add_interval_flag(parser)
    parser.add_argument(
        "--format", choices=["jsonl", "csv"], help="by default jsonl, or csv for a .csv --output"
    )
    parser.add_argument(
        "--count", type=flags.whole_number(1, 10**12), metavar="N", help="stop after N snapshots"
    )
    parser.add_argument(
        "--output", metavar="FILE", help="write to this new file, compressed if it ends in .gz"
    )
    parser.add_argument("--no-commands", action="store_true", help="leave command lines out")
    event_flags.add_event_flags(parser)


def _is_csv(arguments: argparse.Namespace) -> bool:
    named = (arguments.output or "").lower().endswith((".csv", ".csv.gz"))
    return arguments.format == "csv" if arguments.format else named


def _has_reader() -> bool:
    """Return whether anyone still reads stdout. It writes nothing, so it works between samples."""
    if sys.stdout is None or not hasattr(select, "poll"):
        return sys.stdout is not None
    poller = select.poll()
    with suppress(OSError):
        poller.register(sys.stdout, 0)
    return not any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))


def _encoder(arguments: argparse.Namespace) -> Callable[[Snapshot], str]:
    if _is_csv(arguments):
        from gpumon.recording.csv_rows import CsvEncoder

        return CsvEncoder().text
    if arguments.no_commands:
        from gpumon.recording.lines import without_commands

        return lambda snapshot: dumps(document("snapshot", without_commands(snapshot)))
    return lambda snapshot: dumps(document("snapshot", snapshot))


def _snapshots(
    sampler: Sampler, observer: Observer, tell: _EventListener, goes_on: Callable[[], bool]
) -> Iterator[Snapshot]:
    for snapshot in sampler.stream(_MOST_WAITING, goes_on):
        for event in observer.add(snapshot):
            tell(event)
        yield snapshot


def _print(snapshots: Iterable[Snapshot], arguments: argparse.Namespace) -> int:
    encode = _encoder(arguments)
    for snapshot in islice(snapshots, arguments.count):
        if not output.emit(encode(snapshot)):
            break
    return 0


def _record(snapshots: Iterable[Snapshot], recorder: "Recorder", count: int | None) -> None:
    # Leaving through the `with` blocks gives a compressed file its proper end.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, frame: sys.exit(128 + number))
    for snapshot in islice(snapshots, count):
        recorder.add(snapshot)


def _run_and_summarize(
    live: "LiveSummary",
    recorder: "Recorder | None",
    words: list[str],
    inherited: list[int],
    notifier: "Notifier",
) -> int:
    """Run the user's command, print the summary when it ends, and return its exit code."""
    from gpumon.recording.command import NotStartedError, end_as, run_command
    from gpumon.recording.summary import summary_text

    if recorder:
        recorder.on_failure = output.say
    try:
        code = run_command(words, lambda pid: live.start(), inherited)
    except NotStartedError as error:
        output.say(str(error))
        return error.exit_code
    summary = live.finish(code)
    if recorder and not recorder.failure:
        recorder.on_failure = lambda message: None
        recorder.close()
        summary.problems += filter(None, [recorder.failure])
    for problem in summary.problems:
        output.say(problem)
    # Each line starts with "gpumon:", since it may land in the middle of a job's own log.
    for line in filter(None, summary_text(summary).splitlines()):
        output.say(line)
    notifier.close()
    return end_as(code)


def run(arguments: argparse.Namespace) -> int:
    words, to_file = arguments.command_words, arguments.output not in (None, "-")
    if words == []:
        raise UsageError("No command follows `--`. Try `gpumon log -- python train.py`.")
    if words and os.name != "posix":
        raise GpumonError("Watching over a command needs Linux or WSL.")
    if words and arguments.count:
        raise UsageError("A command's log ends when the command does. Leave --count out.")
    if words and not to_file and (arguments.format or arguments.output):
        raise UsageError("The command keeps stdout, so snapshots need a file. Add --output FILE.")
    recorder = None
    if words:
        from gpumon.recording.command import inherited_descriptors

        inherited = inherited_descriptors()
    with ExitStack() as stack:
        notifier = stack.enter_context(closing(event_flags.open_notifier(arguments)))
        sampler = stack.enter_context(closing(flags.open_sampler(arguments)))
        if to_file:
            from gpumon.recording.recorder import Recorder

            path, commands = Path(arguments.output), not arguments.no_commands
            recorder = Recorder(
                path, sampler.interval, commands, _is_csv(arguments), arguments.stall_seconds
            )
            stack.callback(recorder.close)
        first = sampler.settled_snapshot(on_wait=output.say)
        tell = partial(notifier.send, host=first.host.name, simulated=first.simulated)
        observer = Observer(arguments.stall_seconds, sampler.interval, whole_run=bool(words))
        connect_sources(observer, sampler)
        if words:
            from gpumon.recording.job import LiveSummary

            if sampler.stacks.is_enabled:
                offer_stacks()
            live = LiveSummary(sampler, observer, tell, recorder)
            return _run_and_summarize(live, recorder, words, inherited, notifier)
        if recorder is None:
            return _print(_snapshots(sampler, observer, tell, _has_reader), arguments)
        snapshots = _snapshots(sampler, observer, tell, lambda: not recorder.failure)
        _record(snapshots, recorder, arguments.count)
    if recorder.failure:
        raise GpumonError(recorder.failure)
    return 0
