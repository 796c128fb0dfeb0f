"""Runs py-spy, which reads a process's stacks without pausing it and without its variables."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from gpumon.telemetry import procfs
from gpumon.telemetry.sysfs import read_text

SAMPLING_SECONDS = 4
_SAMPLES_PER_SECOND = 19
_PATIENCE_SECONDS = 15
_FRAME = re.compile(r"(.*?) \((.*?)(?::([0-9]+))?\)")
# A path may hold a semicolon too.
_BETWEEN_FRAMES = re.compile(r"(?<=\));(?=[^;/]* \()")
_WAITS = {"futex": "a lock", "poll": "a socket or pipe", "select": "a socket or pipe"}


class Frame(NamedTuple):
    function: str
    file: str
    line: int


# Outermost frame first.
Stack = tuple[Frame, ...]


class UnreadableStacksError(Exception):
    """A process's stacks could not be read. The text says why, and what would help."""


def _program() -> str | None:
    # gpumon's own environment need not be on the PATH.
    return shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")


def parse_samples(text: str) -> Counter[Stack]:
    """Parse py-spy's raw format: on each line, the frames of a stack and how often it was seen."""
    samples = Counter[Stack]()
    for row in text.splitlines():
        frames, _, count = row.rpartition(" ")
        matches = filter(None, map(_FRAME.fullmatch, _BETWEEN_FRAMES.split(frames)))
        if (stack := tuple(Frame(m[1], m[2], int(m[3] or 0)) for m in matches)) and count.isdigit():
            samples[stack] += int(count)
    return samples


def _wait_words(pid: int) -> str:
    """Return what /proc tells of the main thread, which needs no permission to trace it."""
    stat, channel = procfs.read_stat(pid), read_text(Path(f"/proc/{pid}/wchan")) or ""
    if stat is None or stat.state not in (b"R", b"S", b"D"):
        return ""
    if stat.state != b"S":
        return f" Its main thread {'runs' if stat.state == b'R' else 'waits for storage'}."
    cause = next((words for name, words in _WAITS.items() if name in channel), None)
    return f" Its main thread {f'waits for {cause}' if cause else 'sleeps'}."


def _refusal(pid: int, program: str) -> str:
    """Return the message for a process that gpumon may not trace, with the remedy."""
    scope = read_text(Path("/proc/sys/kernel/yama/ptrace_scope"))
    if scope == "3":
        remedy = "This machine forbids that to everyone (kernel.yama.ptrace_scope is 3)."
    elif procfs.in_container() and os.geteuid() == 0:
        remedy = "Start the container with `--cap-add SYS_PTRACE`."
    else:
        remedy = f"This would: `sudo {shlex.quote(program)} dump --nonblocking --pid {pid}`."
    return f"gpumon may not read the stack of process {pid}. {remedy}{_wait_words(pid)}"


def sample(pid: int) -> Counter[Stack]:
    """Sample all of a process's threads for a few seconds."""
    if (program := _program()) is None:
        raise UnreadableStacksError("Its line of code is unknown. Run `pip install py-spy` for it.")
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        raise UnreadableStacksError(_refusal(pid, program)) from None
    if "python" not in (read_text(Path(f"/proc/{pid}/maps")) or "").lower():
        raise UnreadableStacksError(f"Process {pid} is not Python, so it has no line to show.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "samples")
        options = f"--rate {_SAMPLES_PER_SECOND} --duration {SAMPLING_SECONDS} --pid {pid}"
        options += " --idle --nonblocking --full-filenames --format raw --output"
        done = subprocess.run(
            [program, "record", *options.split(), path],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SAMPLING_SECONDS + _PATIENCE_SECONDS,
            check=False,
        )
        if samples := parse_samples(read_text(path) or ""):
            return samples
    if b"ermission" in done.stdout + done.stderr:
        raise UnreadableStacksError(_refusal(pid, program))
    raise UnreadableStacksError(f"py-spy cannot read process {pid}. Its Python may be too new.")
