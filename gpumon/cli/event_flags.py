"""The flags with which `watch`, `log` and the dashboard send events."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

from gpumon.cli import flags, output
from gpumon.observer.events import STALL_SECONDS, EventName

if TYPE_CHECKING:
    from gpumon.report.notifier import Notifier


def _event_names(text: str) -> tuple[str, ...]:
    known = get_args(EventName)
    names = known if text == "all" else tuple(name.strip() for name in text.split(","))
    for name in names:
        if name not in known:
            choices = ", ".join(known)
            raise argparse.ArgumentTypeError(f"'{name}' is no event. Choose from {choices}, or all")
    return names


def add_event_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--notify",
        action="append",
        default=[],
        metavar="URL",
        help="send events to this Apprise URL, such as ntfy://your-topic",
    )
    parser.add_argument(
        "--exec",
        action="append",
        default=[],
        metavar="COMMAND",
        help="run this shell command for each event, with the event's JSON on its stdin",
    )
    parser.add_argument(
        "--on",
        type=_event_names,
        default=(),
        metavar="EVENTS",
        help="which events to send, with commas between (default: job_ended, and all warnings)",
    )
    parser.add_argument(
        "--stall-seconds",
        type=flags.whole_number(1, 86_400),
        default=STALL_SECONDS,
        metavar="N",
        help=f"how long a stall must last to be an event (default {STALL_SECONDS:.0f})",
    )


def open_notifier(arguments: argparse.Namespace, saved_urls: Sequence[str] = ()) -> "Notifier":
    """Create the notifier. --notify overrides `saved_urls`, which come from the settings file."""
    from gpumon.report.notifier import Notifier

    notifier = Notifier(arguments.notify or saved_urls, arguments.exec, arguments.on)
    notifier.on_failure = output.say
    return notifier
