"""Running fio, and finding by trial how it can reach a file."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from ..channel import die_with_parent
from ..failures import Failure, failed, skipped, wrong_output

MISSING = skipped(
    "no_fio", "It needs fio.", "Install it with `apt install fio` or `dnf install fio`."
)


class IoMethod(NamedTuple):
    engine: str
    direct: bool


def is_installed() -> bool:
    return shutil.which("fio") is not None


def reports(
    descriptor: int, access: IoMethod, options: Sequence[str]
) -> Generator[dict[str, Any], None, None]:
    """Run one fio job on an open file, and yield its reports. Closing the generator ends fio."""
    command = [
        "fio",
        "--output-format=json",
        "--eta=never",
        "--name=gpumon",
        # Threads: fio's processes would leave the worker's group, and could outlive it.
        "--thread",
        f"--filename=/dev/fd/{descriptor}",
        f"--ioengine={access.engine}",
        f"--direct={access.direct:d}",
        *options,
    ]
    messages: list[str] = []
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        pass_fds=[descriptor],
        preexec_fn=die_with_parent,
    )
    with process:
        try:
            assert process.stdout
            document: list[str] = []
            for line in process.stdout:
                (document if document or line == "{\n" else messages).append(line)
                if document and line == "}\n":
                    (report,) = json.loads("".join(document))["jobs"]
                    document.clear()
                    if not report["error"]:
                        yield report
            if process.wait():
                raise _explain(messages, process.returncode)
        finally:
            process.kill()


def _explain(messages: list[str], code: int) -> Failure:
    lines = [line.strip() for line in messages if line.strip() and not line.startswith("note:")]
    if any("verify failed" in line or line.startswith("verify:") for line in lines):
        return wrong_output("what fio read back differs from what it wrote")
    what = lines[0][:300].rstrip(".") if lines else f"exit code {code}"
    return failed("io_error", f"fio failed: {what}.")


def check(descriptor: int, access: IoMethod, options: Sequence[str]) -> None:
    """Write a little with checksums, and read it back."""
    verifying = ["--size=8m", "--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0"]
    if not list(reports(descriptor, access, [*options, *verifying])):
        raise failed("io_error", "fio gave no report.", "It must be version 3 or newer.")


def find_access(descriptor: int) -> IoMethod:
    """Try I/O engines, with and without direct I/O, and return the first way that works.

    An engine that fio lists may still not load, and many containers forbid its system calls.
    """
    engines = ("libaio", "posixaio") if sys.platform == "linux" else ("posixaio",)
    *others, last = (IoMethod(engine, direct) for direct in (True, False) for engine in engines)
    trial = ["--rw=write", "--bs=1m", "--iodepth=4"]
    for access in others:
        try:
            check(descriptor, access, trial)
        except Failure as stop:
            if stop.cause != "io_error":
                raise
        else:
            return access
    check(descriptor, last, trial)
    return last
