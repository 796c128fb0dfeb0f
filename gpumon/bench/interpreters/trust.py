"""Whether another user could have replaced a program that gpumon would run unasked."""

import grp
import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Below it lie the system's fixed groups, such as the `staff` that owns Debian's /usr/local.
_FIRST_USERS_GROUP = 100


def _on_the_way(path: Path) -> Iterator[Path]:
    """Yield the path, and every folder and link that opening it passes through."""
    for step in (*reversed(path.parents), path):
        yield step
        if step.is_symlink():
            yield from _on_the_way(step.parent / step.readlink())


def _group_is_private(path: Path, gid: int) -> bool:
    """Return whether the group has no other members, as is usual with a umask of 002."""
    with suppress(OSError):
        # The group's bits then stand for anyone whom the list names.
        if "system.posix_acl_access" in os.listxattr(path):
            return False
    try:
        group, user = grp.getgrgid(gid), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return False
    is_nobody_elses = gid < _FIRST_USERS_GROUP or group.gr_name == user
    return is_nobody_elses and set(group.gr_mem) <= {user, "root"}


def _is_exposed(path: Path, holds_the_next: bool) -> bool:
    status = path.lstat()
    if status.st_uid not in (0, os.geteuid()):
        return True
    # In a sticky folder such as /tmp, others can add files but not replace ours.
    if stat.S_ISLNK(status.st_mode) or (status.st_mode & stat.S_ISVTX and holds_the_next):
        return False
    if status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _group_is_private(path, status.st_gid)


def exposed_part(*paths: Path) -> Path | None:
    """Return the first part of the path that a user other than you or root could change, if any."""
    for path in paths:
        try:
            path.stat()  # a loop of links ends here
            for step in _on_the_way(path):
                if _is_exposed(step, holds_the_next=not step.samefile(path)):
                    return step
        except FileNotFoundError:
            continue
        except OSError:
            return path
    return None


def exposed_part_of_python(path: str) -> Path | None:
    """Return a file or folder through which another user could make this Python run their code."""
    prefix = Path(path).parent.parent
    packages = prefix.glob("lib/python3*/*-packages")
    return exposed_part(Path(path), Path(path).parent, prefix / "pyvenv.cfg", *packages)
