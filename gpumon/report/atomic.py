"""Writing a report so that the file is always either the old one or the whole new one."""

import os
import secrets
import shutil
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from gpumon.errors import GpumonError, UsageError


def _temporary_path(path: Path) -> Path:
    return path.with_name(f".gpumon-{secrets.token_hex(6)}.tmp")


def writable_path(text: str, extensions: Collection[str]) -> Path:
    """Return the path if a report can be written there, and otherwise raise `UsageError`.

    Call this before a long run, so that its results are not lost at the end.
    """
    path = Path(os.path.expanduser(text))  # noqa: PTH111  pathlib's raises for an unknown user
    if path.suffix.lower() not in extensions:
        raise UsageError(f"The name '{text}' must end in one of {', '.join(extensions)}.")
    try:
        real = Path(os.path.realpath(path))
        with suppress(FileNotFoundError):
            if not (stat.S_ISREG(real.stat().st_mode) and os.access(real, os.W_OK)):
                raise UsageError(f"{text} is not a file that you may replace. Choose another path.")
        trial = _temporary_path(real)
        trial.touch(exist_ok=False)
        trial.unlink()
    except OSError as error:
        raise UsageError(f"Cannot write {text}: {error.strerror}. Choose another path.") from error
    return path


def write_atomically(path: Path, text: str) -> None:
    """Replace a file's text in one step. A link is followed, and the permissions are kept."""
    try:
        real = Path(os.path.realpath(path))
        draft = _temporary_path(real)
        try:
            with draft.open("x", encoding="utf-8", errors="replace", newline="") as file:
                with suppress(OSError):
                    shutil.copymode(real, draft)
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(real)
        finally:
            with suppress(OSError):
                draft.unlink()
    except OSError as error:
        raise GpumonError(f"Could not write {path}: {error.strerror}.") from error
