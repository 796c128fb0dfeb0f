"""The colours. Widgets that paint themselves name an ink, and the theme gives its style.

All are from the 256-colour palette, since that is what a terminal is taken to have over SSH.
"""

from functools import cache

from rich.style import Style
from textual.theme import Theme

SHADES = 4

# A hue that fills a graph has its shades, from the strongest to the faintest.
_DARK_COLORS = {
    "normal": "#d0d0d0",
    "quiet": "#8a8a8a",
    "frame": "#585858",
    "background": "#121212",
    "bar": "#1c1c1c",
    "selected": "#262626",
    "burst": "#303030",
    "good": "#5fd787",
    "warning": "#ffaf5f #ffaf5f #d78700 #af5f00",
    "fault": "#ff5f5f",
    "accent": "#5fd7d7 #00afaf #00afaf #008787",
    "utilization": "#5fd787 #5fd787 #5faf5f #5f875f",
    "memory": "#5fafff #5fafff #5f87d7 #5f87af",
    "power": "#d7afff #af87ff #af87d7 #875faf",
    "temperature": "#ffd787 #d7af5f #d7af5f #af875f",
}


_LIGHT_COLORS = {
    "normal": "#262626",
    "quiet": "#626262",
    "frame": "#b2b2b2",
    "background": "#ffffff",
    "bar": "#eeeeee",
    "selected": "#e4e4e4",
    "burst": "#dadada",
    "good": "#008700",
    "warning": "#af5f00",
    "fault": "#d70000",
    "accent": "#008787 #008787 #00afaf #5fafaf",
    "utilization": "#008700 #00875f #00af5f #5faf87",
    "memory": "#005fd7 #005fff #0087ff #5fafff",
    "power": "#5f00af #8700d7 #875fd7 #af87d7",
    "temperature": "#875f00 #af8700 #d7af5f #d7af87",
}


def _shades(hue: str, dark: bool) -> list[str]:
    return (_DARK_COLORS if dark else _LIGHT_COLORS)[hue].split()


@cache
def ink(name: str, dark: bool = True) -> Style:
    """Return the style for a hue with optional `bold`, shade and background: "power 2 on-burst"."""
    hue, *modifiers = name.split()
    shades = _shades(hue, dark)
    shade = next((int(word) for word in modifiers if word.isdigit()), 0)
    ground = next((word[3:] for word in modifiers if word.startswith("on-")), "background")
    return Style(
        color=shades[min(shade, len(shades) - 1)],
        bgcolor=_shades(ground, dark)[0],
        bold="bold" in modifiers or None,
    )


def _theme(name: str, dark: bool) -> Theme:
    def color(hue: str) -> str:
        return _shades(hue, dark)[0]

    return Theme(
        name=name,
        dark=dark,
        primary=color("memory"),
        secondary=color("power"),
        accent=color("accent"),
        success=color("good"),
        warning=color("warning"),
        error=color("fault"),
        foreground=color("normal"),
        background=color("background"),
        surface=color("bar"),
        panel=color("selected"),
    )


DARK = _theme("gpumon-dark", dark=True)
LIGHT = _theme("gpumon-light", dark=False)
