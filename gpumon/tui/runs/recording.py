"""Connects the dashboard to a recorder: it records bursts, and reports a failed recording."""

from typing import Any

from textual.app import App

from gpumon.bench.results import Result
from gpumon.recording.recorder import Recorder
from gpumon.strings import printable
from gpumon.tui.runs.burst_control import BurstControl
from gpumon.tui.state.board import Board
from gpumon.tui.state.bursts import BurstRecord


def attach(app: App[Any], board: Board, bursts: BurstControl, recorder: Recorder) -> None:
    def record(burst: BurstRecord, result: Result) -> None:
        spans = {
            device: burst.spans[device]
            for device in burst.loaded_by(result)
            if device in burst.spans
        }
        seconds = max((span.end - span.start for span in spans.values()), default=0)
        if board.snapshot:
            recorder.add_result(result, board.snapshot, seconds, list(spans) or [result.device])

    def failed(message: str) -> None:
        board.badge = "NOT RECORDING"
        app.call_later(app.notify, printable(message), severity="error", markup=False, timeout=30)

    board.badge, bursts.on_result, recorder.on_failure = "REC", record, failed
    if recorder.failure:
        failed(recorder.failure)
