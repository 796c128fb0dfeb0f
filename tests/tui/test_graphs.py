"""The time axis, and the columns that are drawn along it."""

import math
import re
from dataclasses import replace
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumon import plot
from gpumon.telemetry.device import Device
from gpumon.telemetry.slices import Extent
from gpumon.tui.render import metrics
from gpumon.tui.render.graph import LEFT_MARGIN, Graph, GraphSpec
from gpumon.tui.state.axis import Axis
from gpumon.tui.state.board import Board
from tests.tui.harness import snapshot_at

UTILIZATION = GraphSpec(Device("gpu0"), metrics.UTILIZATION, ["util"])
FIRST = snapshot_at(1000, gpus=1)


def add(board, instant, load):
    gpu = replace(FIRST.gpus[0], utilization_percent=load)
    board.add(replace(snapshot_at(instant, gpus=0), gpus=(gpu,)))


def rows_of(graph, width=46, height=6):
    plot.load()
    return ["".join(text for text, _ in line) for line in graph.lines(UTILIZATION, width, height)]


def top_row(board, width=46):
    return rows_of(Graph(board), width)[1][LEFT_MARGIN:-1]


@given(st.integers(1, 12), st.lists(st.none() | st.floats(0, 100), min_size=1, max_size=9))
def test_a_column_is_as_tall_as_its_value_to_an_eighth_of_a_cell(rows, values):
    plot.load()
    extents = [None if value is None else Extent(value, value, value) for value in values]
    for value, column in zip(values, plot.area_columns(extents, 100, rows), strict=True):
        height = sum(map(" ▁▂▃▄▅▆▇█".index, column))
        assert re.fullmatch(" *[▁-▇]?█*", column) and len(column) == rows
        assert height == (0 if value is None else max(1, round(8 * rows * value / 100)))


def test_a_column_shades_its_range_around_its_mean():
    plot.load()
    assert plot.area_columns([Extent(20, 55, 90)], 100, 10) == [" ░░░▄▒▒▒██"]


@given(st.lists(st.sampled_from([0.2, 0.97, 1.03, 2.5, 9.0]), max_size=40), st.integers(1, 30))
def test_the_axis_ends_at_the_newest_sample_and_has_a_column_for_each_cell(steps, cells):
    times = list(accumulate(steps, initial=500.0))
    bounds = Axis.of_samples(times, times[-1], 1.0, cells).bounds
    assert len(bounds) == cells + 1 and bounds[-1] == times[-1]
    assert all(0 < right - left <= 3 for left, right in pairwise(bounds))


def test_each_sample_is_one_column_however_its_time_jitters():
    board = Board(1.0, False)
    for second in range(60):
        add(board, 1000 + second + 0.15 * math.sin(second), 100 * (second % 2))
        assert top_row(board)[-1] == " █"[second % 2]
    assert top_row(board) == " █" * 20


def test_missed_samples_leave_a_gap_as_long_as_they_took():
    board = Board(1.0, False)
    for second in (*range(30), *range(40, 45)):
        add(board, 1000 + second, 100)
    assert top_row(board) == "█" * 25 + " " * 10 + "█" * 5


def test_a_stall_of_one_second_shows_in_a_window_of_an_hour_with_clock_times():
    board = Board(1.0, False)
    board.window = 3600
    for second in range(3700):
        add(board, 1000 + second, 0 if second == 2000 else 100)
    *_, lowest, axis = rows_of(Graph(board), 80)
    assert lowest.count("▒") == 1 and lowest.count("█") == 73
    assert len(re.findall(r"\d\d:\d0", axis)) >= 4 and axis.endswith(" now ╯")


@pytest.mark.parametrize("window", [None, 16, 120, 900])
def test_a_graph_that_has_scrolled_equals_one_drawn_afresh(window):
    board = Board(1.0, False)
    board.window, scrolled = window, Graph(board)
    for number, instant in enumerate(accumulate([1.01] * 50 + [0.2] * 20 + [7, 1, 1], initial=900)):
        add(board, instant, number * 37 % 101)
        assert rows_of(scrolled) == rows_of(Graph(board))
    for steps in (-10, -45, 3):
        board.move_cursor(steps)
        assert rows_of(scrolled) == rows_of(Graph(board))
        assert rows_of(scrolled)[1].count("│") == 3, "the cursor stays in view"
