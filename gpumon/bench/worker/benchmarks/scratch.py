"""The file that a disk benchmark writes."""

from __future__ import annotations

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..failures import failed, skipped
from ..sizes import MIB

BLOCK_BYTES = 4 * MIB
SMALLEST_BYTES = 64 * MIB
_LARGEST_BYTES = 1024 * MIB
# Others may be writing to the same disk.
_SHARE_OF_FREE_SPACE = 4
_IN_RAM = ("tmpfs", "ramfs", "devtmpfs")


def file_system(directory: str, mounts: Path = Path("/proc/self/mounts")) -> str | None:
    try:
        lines = mounts.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return None
    real = Path(directory).resolve()
    kinds = {}
    for line in lines:
        _, point, kind, *_ = line.split(" ")
        kinds[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point))] = kind
    return next((kinds[ancestor] for ancestor in (real, *real.parents) if ancestor in kinds), None)


@contextmanager
def explained(directory: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Choose another with --directory."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise failed("no_space", f"{directory} ran out of space.", remedy) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOENT, errno.ENOTDIR):
            what = f"Cannot write in {directory}: {error.strerror}."
            raise skipped("unwritable", what, remedy) from error
        raise failed("io_error", f"{error.strerror} in {directory}.", "Check the disk.") from error


class Scratch:
    """A temporary file with no name, which the kernel removes however the worker ends."""

    def __init__(self, directory: str, memory_bytes: int) -> None:
        kind = file_system(directory)
        free = shutil.disk_usage(directory).free
        if kind in _IN_RAM:
            free = min(free or memory_bytes, memory_bytes)
        self.most_blocks = min(_LARGEST_BYTES, free // _SHARE_OF_FREE_SPACE) // BLOCK_BYTES
        if self.most_blocks * BLOCK_BYTES < SMALLEST_BYTES:
            raise skipped(
                "no_space",
                f"{directory} has {free // MIB} MiB free, and the test wants "
                f"{_SHARE_OF_FREE_SPACE * SMALLEST_BYTES // MIB}.",
                "Choose another with --directory.",
            )
        self.parameters: dict[str, Any] = {"file_system": kind, "in_ram": kind in _IN_RAM}
        self.file = tempfile.TemporaryFile(dir=directory, prefix=".gpumon-")  # noqa: SIM115
        self.blocks = 0
        # Random, so that a file system that compresses gains nothing.
        self._block = bytearray(os.urandom(BLOCK_BYTES))

    def _numbered(self, number: int) -> bytearray:
        self._block[:8] = number.to_bytes(8, "little")
        return self._block

    def append(self) -> None:
        rest = memoryview(self._numbered(self.blocks))
        while rest:
            offset = (self.blocks + 1) * BLOCK_BYTES - len(rest)
            rest = rest[os.pwrite(self.file.fileno(), rest, offset) :]
        self.blocks += 1

    def sync(self) -> None:
        os.fsync(self.file.fileno())

    def empty(self) -> None:
        self.file.truncate(0)
        self.blocks = 0
        self.sync()

    def reads_back(self) -> bool:
        """Return whether three sample blocks come back from the disk as they were written."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return self.blocks > 0 and all(
            os.pread(self.file.fileno(), BLOCK_BYTES, number * BLOCK_BYTES)
            == self._numbered(number)
            for number in {0, self.blocks // 2, self.blocks - 1}
        )
