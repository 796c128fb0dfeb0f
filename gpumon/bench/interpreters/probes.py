"""Asking Python interpreters about their torch. Any of them may crash or hang."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO, Literal

import msgspec

from gpumon.bench.interpreters.hardware import Torch
from gpumon.bench.process_group import BOOT_SCRIPT, ProcessGroup
from gpumon.bench.worker.failures import Failure, failed
from gpumon.bench.worker.protocol import PREFIX

_POLL_SECONDS = 0.01
_KEPT_BYTES = 65536


@dataclass(frozen=True)
class ProbeResult:
    torch: Torch | None = None
    failure: Failure | None = None
    import_path: tuple[str, ...] = ()


def _refused(what: str) -> ProbeResult:
    return ProbeResult(failure=failed("not_started", what))


def _read(output: IO[bytes]) -> ProbeResult:
    output.seek(max(0, output.seek(0, 2) - _KEPT_BYTES))
    lines = output.read().strip().splitlines()
    for line in lines:
        if line.startswith(PREFIX):
            # msgspec's own parser refuses the escapes that stand for a path's non-UTF-8 bytes.
            with suppress(ValueError, msgspec.ValidationError):
                return msgspec.convert(json.loads(line.removeprefix(PREFIX)), ProbeResult)
    last_line = f": {lines[-1].decode(errors='replace').strip()[:200]}" if lines else ""
    return _refused(f"It crashed, or is no Python 3.8 or newer{last_line.rstrip('.')}.")


def ask(
    paths: Sequence[str],
    question: Literal["--describe", "--load"],
    seconds: float,
    keep_waiting: Callable[[], object],
) -> list[ProbeResult]:
    """Ask all the interpreters at once, and leave no process behind.

    `keep_waiting` is called while they run, and raises to give up.
    """
    answers: dict[str, ProbeResult] = {}
    running: dict[str, tuple[ProcessGroup, IO[bytes]]] = {}
    deadline = time.monotonic() + seconds
    with ExitStack() as stack:
        for path in paths:
            try:
                output: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                # Out of the current folder, which an empty entry in PYTHONPATH would import from.
                child = ProcessGroup([path, str(BOOT_SCRIPT), question], {}, cwd="/", **streams)
            except OSError as error:
                answers[path] = _refused(f"It could not be started: {error.strerror}.")
            else:
                stack.callback(child.end)
                running[path] = child, output
        while time.monotonic() < deadline and any(c.poll() is None for c, _ in running.values()):
            keep_waiting()
            time.sleep(_POLL_SECONDS)
        doing = "import torch" if question == "--load" else "answer"
        what = f"It did not {doing} within {seconds:.0f} s."
        silent = ProbeResult(
            failure=failed("hung", what, "If its disk is slow at first, try again.")
        )
        for path, (child, output) in running.items():
            answers[path] = silent if child.poll() is None else _read(output)
    return [answers[path] for path in paths]
