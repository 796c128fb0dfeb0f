"""Which graphs the main screen shows, and what they are called."""

from gpumon.telemetry.device import CPU, Device
from gpumon.telemetry.readings import Gpu
from gpumon.tui.render import metrics
from gpumon.tui.render.graph import GraphSpec
from gpumon.tui.render.metrics import Metric
from gpumon.tui.state.board import Board

USUAL_GRAPHS = ("utilization", "memory", "power")


def device_graph(board: Board, device: Device, metric: Metric) -> GraphSpec:
    """Return a graph of the device, with a title that names it unless it is the only GPU."""
    if metric.is_of_host:
        return GraphSpec(CPU, metric, [_capitalized(title) for title in metric.titles])
    # A MIG instance has only its memory to itself.
    device = device if metric is metrics.MEMORY else device.whole
    titles, reading = metric.titles, board.readings.get(device)
    if metric is metrics.MEMORY and isinstance(reading, Gpu) and reading.memory_shared:
        titles = ["memory, shared with the host", "shared memory", "shared"]
    if device != CPU and board.has_one_gpu:
        return GraphSpec(device, metric, [_capitalized(title) for title in titles])
    name = "Host" if (device, metric) == (CPU, metrics.MEMORY) else device.label
    return GraphSpec(device, metric, [f"{name} {title}" for title in titles])


def _capitalized(title: str) -> str:
    return title[0].upper() + title[1:]


def row_for_each_gpu(board: Board, chosen: list[Metric]) -> list[list[GraphSpec]]:
    """Return a row of graphs for each GPU, and one for the host's series if any is chosen."""
    rows = []
    for gpu in board.gpus:
        ink = "accent bold" if gpu is board.selected_gpu else "normal"
        own = (device_graph(board, gpu.device, m) for m in chosen if not m.is_of_host)
        rows.append([spec._replace(title_ink=ink) for spec in own])
    rows.append([device_graph(board, CPU, metric) for metric in chosen if metric.is_of_host])
    return [row for row in rows if row]
