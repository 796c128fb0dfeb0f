"""Text for a terminal that has only ASCII."""

import os
import re
from pathlib import Path

_LOOKALIKES = {
    "-": "–—−─┄╌╴╶·▃",
    "=": "━═╸╺▅",
    "|": "│┃▏▕▊▎┆",
    "+": "╭╮╰╯┌┐└┘├┤┬┴┼✓▆",
    ">": "▸▌▶►›→⏎",
    "<": "◀←",
    "^": "▲↑³",
    "v": "▾▼↓",
    "x": "✖✗×",
    "_": "▁",
    ".": "▂",
    ":": "▄░↕",
    "%": "▒▓",
    "#": "█▀■",
    "*": "●•▇",
    "~": "…±≈",
    "u": "µ",
    " ": "°\u00a0▔",
}
_TABLE = {glyph: plain for plain, glyphs in _LOOKALIKES.items() for glyph in glyphs}
# Each as wide as what it replaces, so that columns stay in line.
_PHRASES = {"°C": "C ", " ±": "+-", "³ ": "^3"}
_FOREIGN = re.compile("|".join([*_PHRASES, r"[^\x00-\x7f]"]))


def _braille(dots: int) -> str:
    """Return an ASCII character for a braille cell, at a similar height or density."""
    rows = [y for y, mask in enumerate((0x09, 0x12, 0x24, 0xC0)) if dots & mask]
    if len(rows) == 1:
        return '"--_'[rows[0]]
    if len(rows) == 2 and rows[1] - rows[0] == 1:
        return "="
    return " ...:::##"[dots.bit_count()]


def _replacement(match: re.Match[str]) -> str:
    from rich.cells import cell_len

    text = match[0]
    if "\u2800" <= text[0] <= "\u28ff":
        return _braille(ord(text) - 0x2800)
    return _PHRASES.get(text) or _TABLE.get(text) or "?" * cell_len(text)


def to_ascii(text: str) -> str:
    return text if text.isascii() else _FOREIGN.sub(_replacement, text)


def locale_is_utf8() -> bool:
    """Return whether gpumon was started in a UTF-8 locale.

    It reads the original environment, because Python rewrites a C locale to C.UTF-8.
    """
    try:
        entries = Path("/proc/self/environ").read_bytes().decode(errors="replace").split("\0")
        environment = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    except OSError:
        environment = dict(os.environ)
    name = next(filter(None, map(environment.get, ("LC_ALL", "LC_CTYPE", "LANG"))), "")
    return os.name == "nt" or "utf8" in name.lower().replace("-", "")
