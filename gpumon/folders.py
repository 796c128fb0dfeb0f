"""Where gpumon keeps a user's files."""

import os
from pathlib import Path
from typing import Literal

_UNDER_HOME = {"STATE": ".local/state", "DATA": ".local/share", "CONFIG": ".config"}


def user_folder(kind: Literal["STATE", "DATA", "CONFIG"], name: str) -> Path | None:
    """Return the path of `name` in one of gpumon's XDG folders, or None without a home folder."""
    base = Path(os.environ.get(f"XDG_{kind}_HOME", ""))
    try:
        # The XDG specification has a relative path ignored.
        base = base if base.is_absolute() else Path.home() / _UNDER_HOME[kind]
    except RuntimeError:
        return None
    return base / "gpumon" / name
