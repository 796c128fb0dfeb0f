"""Which nodes the fleet view lists, in what order, and which one is selected."""

import asyncio
from collections.abc import Callable

from gpumon.fleet.overview import NodeOverview
from gpumon.fleet.watch import FleetWatch
from gpumon.tui.state.board import Board
from gpumon.tui.state.feed import Feed, Post

_UPDATE_SECONDS = 0.5
_URGENCY = {"fault": 0, "warning": 1}
# Ties stay in the order of the names.
ORDERS: dict[str, Callable[[NodeOverview], float]] = {
    "name": lambda node: 0,
    "failure": lambda node: _URGENCY.get(node.tone, len(_URGENCY)),
    "free GPUs": lambda node: node.busy - node.gpus,
    "temperature": lambda node: -(node.hottest_celsius or 0),
}


def _matches(node: NodeOverview, terms: list[str]) -> bool:
    text = f"{node.name} {node.models} {node.users} {node.status}".lower()
    return all(term in text for term in terms)


class NodeList(Feed):
    """The listed nodes. Only the selected one has a history, since all would take gigabytes."""

    def __init__(self, fleet: FleetWatch) -> None:
        self.fleet = fleet
        super().__init__(self._new_board())
        self._board_node: str | None = None
        self.all_nodes: list[NodeOverview] = []
        self.rows: list[NodeOverview] = []
        self.order = "name"
        self.filter = ""
        self.place = 0
        self.update()

    def start(self, post: Post) -> None:
        post(self.update)
        asyncio.get_running_loop().call_later(_UPDATE_SECONDS, self.start, post)

    def _new_board(self) -> Board:
        board = Board(self.fleet.interval, simulated=False)
        board.live = False
        return board

    def board_of_selected_node(self) -> Board:
        """Return a board that has the selected node's latest snapshot."""
        node = self.selected
        if (name := node.name if node and node.snapshot else None) != self._board_node:
            self._board_node, self.board = name, self._new_board()
        if node and node.snapshot and node.snapshot is not self.board.snapshot:
            self.board.add(node.snapshot)
        return self.board

    @property
    def selected(self) -> NodeOverview | None:
        return self.rows[self.place] if self.rows else None

    def update(self) -> None:
        """Filter and sort the nodes again, and keep the same node selected."""
        chosen, terms = self.selected, self.filter.lower().split()
        self.all_nodes = list(self.fleet.nodes.values())
        listed = [node for node in self.all_nodes if not terms or _matches(node, terms)]
        self.rows = sorted(listed, key=ORDERS[self.order])
        places = (i for i, node in enumerate(self.rows) if chosen and node.name == chosen.name)
        self.place = next(places, 0)

    def move(self, steps: int) -> None:
        self.place = max(0, min(len(self.rows) - 1, self.place + steps))

    def next_order(self) -> None:
        names = list(ORDERS)
        self.order = names[(names.index(self.order) + 1) % len(names)]
        self.update()
        self.place = 0
