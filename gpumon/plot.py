"""Filled graphs and curves. The only code that imports plotext."""

import sys
from collections.abc import Sequence
from typing import Any, Protocol

BRAILLE_DOTS_ACROSS = 2
_EIGHTHS = " ▁▂▃▄▅▆▇█"

_plotext: Any = None


class Range(Protocol):
    @property
    def low(self) -> float: ...
    @property
    def mean(self) -> float: ...
    @property
    def high(self) -> float: ...


def is_loaded() -> bool:
    return _plotext is not None


def load() -> None:
    """Import plotext, which takes too long to do before the first frame."""
    global _plotext
    # plotext would load Pillow, which nothing here needs, wherever that is installed.
    hidden = sys.modules.setdefault("PIL", None) is None  # type: ignore[arg-type]
    import plotext

    if hidden:
        sys.modules.pop("PIL", None)
    plotext.terminal.limit(False, False)
    _plotext = plotext


def _figure(width: int, rows: int, across: float, down: tuple[float, float]) -> Any:
    figure = _plotext.figure
    figure.clear()
    figure.plot_size(width, rows)
    figure.axes(False)
    for axis, limits in (("x", (0, across)), ("y", down)):
        ruler = figure.ruler(axis)
        ruler.lim(*limits)
        ruler.frequency(0)
        ruler.alignment(lim="edge")
    return figure


def curve(points: Sequence[tuple[float, float]], width: int, rows: int) -> list[str]:
    """Return the rows of a braille line through `points`, whose coordinates are from 0 to 1."""
    if not is_loaded():
        load()
    figure = _figure(width, rows, 1, (0, 1))
    xs, ys = (
        [min(0.9999, max(0.0001, value)) for value in axis] for axis in zip(*points, strict=True)
    )
    figure.draw(figure.signal(xs, ys, marker="braille").lines())
    return [str(line) for line in figure.build().string(colorless=True).split("\n")[:rows]]


def area_columns(extents: Sequence[Range | None], top: float, rows: int) -> list[str]:
    """Draw a filled column for each extent, and return its glyphs from the top down.

    A column is solid up to its lowest value. It is shaded from there to its mean, which has a
    solid cap, and more faintly on to its highest value. Zero is a thin line, and a gap is blank.
    """

    def eighths(value: float) -> int:
        return max(1, min(8 * rows, round(8 * rows * value / top)))

    heights = {x + 0.5: eighths(extent.mean) for x, extent in enumerate(extents) if extent}
    if not heights:
        return [" " * rows] * len(extents)
    figure = _figure(len(extents), rows, len(extents), (0, rows))
    if filled := {x: height // 8 - 0.5 for x, height in heights.items() if height >= 8}:
        figure.draw(figure.signal(list(filled), list(filled.values()), marker="full").fillx())
    if caps := {x: height for x, height in heights.items() if height % 8}:
        markers = [_EIGHTHS[height % 8] for height in caps.values()]
        cap_rows = [height // 8 + 0.5 for height in caps.values()]
        figure.draw(figure.signal(list(caps), cap_rows, marker=markers))
    lines = figure.build().string(colorless=True).split("\n")[:rows]
    columns = [list(glyphs) for glyphs in zip(*lines, strict=True)]
    for glyphs, extent in zip(columns, extents, strict=True):
        if extent and extent.low < extent.high:
            cap = (eighths(extent.mean) - 1) // 8
            for row in range(round(eighths(extent.low) / 8), round(eighths(extent.high) / 8)):
                if row != cap:
                    glyphs[-1 - row] = "▒" if row < cap else "░"
    return ["".join(glyphs) for glyphs in columns]
