"""A terminal that is sent the cut-down frames must show what one sent the whole frames would."""

import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumon.ascii import to_ascii
from gpumon.tui.terminal.driver import without_color
from gpumon.tui.terminal.frames import FrameDiffer, Pen, parse_pen

WIDTH, HEIGHT = 40, 3
PENS = ["", "1", "31;42", "38;5;78;48;5;233", "38;5;75;48;5;233", "1;4;38;2;1;2;3;48;2;9;8;7", "7"]
segments = st.tuples(st.sampled_from(PENS), st.text("ab ⣿━°", min_size=1, max_size=6))
lines = st.tuples(st.integers(1, HEIGHT), st.integers(1, 12), st.lists(segments, max_size=4))


def frame(rows):
    """In the form that Textual writes."""
    moves = (
        f"\x1b[{y};{x}H" + "".join(f"\x1b[{p}m{text}\x1b[0m" if p else text for p, text in row)
        for y, x, row in {y: (y, x, row) for y, x, row in rows}.values()
    )
    return "".join(moves) + "\x1b[1;1H"


def shown(stream):
    screen = pyte.Screen(WIDTH, HEIGHT)
    pyte.Stream(screen).feed(stream)
    cells = [screen.buffer[y][x] for y in range(HEIGHT) for x in range(WIDTH)]
    plain_blank = lambda cell: cell.data == " " and not (cell.underscore or cell.reverse)  # noqa: E731
    return [cell.bg if plain_blank(cell) else cell for cell in cells]


@given(st.lists(st.lists(lines, max_size=3), max_size=12))
def test_the_terminal_ends_up_the_same(frames):
    differ = FrameDiffer()
    whole = [frame(rows) for rows in frames]
    assert shown("".join(map(differ.shrink, whole))) == shown("".join(whole))


def test_only_what_changed_is_sent_until_the_screen_is_forgotten():
    differ = FrameDiffer()
    first, second = (frame([(2, 1, [("31", f"power {watts} W")])]) for watts in (698, 699))
    differ.shrink(first)
    assert differ.shrink(first) == ""
    assert differ.shrink(second) == "\x1b[2;9H\x1b[0;31m9\x1b[0m"
    differ.forget()
    assert "power 699 W" in differ.shrink(second)


def test_wide_characters_keep_what_follows_in_its_column():
    differ = FrameDiffer()
    whole = [frame([(1, 1, [("1", name), ("31", "|x")])]) for name in ("漢字", "abcd", "a漢b")]
    assert shown("".join(map(differ.shrink, whole))) == shown("".join(whole))


def test_a_frame_that_is_not_understood_is_sent_as_it_is():
    odd = "\x1b[1;1H\x1b]8;;link\x1b\\text\x1b[1;1H"
    assert FrameDiffer().shrink(odd) == odd


@pytest.mark.parametrize(
    ("sgr", "effects"), [("1;38;5;78;48;5;233", "1"), ("38;5;233;48;5;80", "7"), ("31;40", "")]
)
def test_without_colour_a_marking_background_is_reverse_video(sgr, effects):
    assert without_color(parse_pen(sgr)) == Pen(effects)


def test_ascii_keeps_every_column():
    assert to_ascii("58°C ±0.4% 8192³ 漢 ⣀⣿ ╭━╮") == "58C +-0.4% 8192^3?? _# +=+"
