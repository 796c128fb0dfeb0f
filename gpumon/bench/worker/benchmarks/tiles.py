"""Buffers filled with a repeated random tile, whose contents can be checked where they lie."""

from __future__ import annotations

import torch

ELEMENT_BYTES = 4
HOST = torch.device("cpu")
# A prime, so that data that lands a power of two away from its place does not match.
TILE_ELEMENTS = 1_048_573


def new_tile(device: torch.device) -> torch.Tensor:
    """Make a tile of small whole numbers that add up to one. Any sum of them is exact in fp32."""
    half = torch.randint(-64, 65, (TILE_ELEMENTS // 2,), dtype=torch.float32)
    values = torch.cat([half, -half, torch.ones(1)])
    return values[torch.randperm(TILE_ELEMENTS)].to(device)


def fill(buffer: torch.Tensor, tile: torch.Tensor) -> torch.Tensor:
    for piece in torch.split(buffer, TILE_ELEMENTS):
        piece.copy_(tile[: len(piece)])
    return buffer


def tiled(tile: torch.Tensor, count: int) -> torch.Tensor:
    # Zeroed as a whole first, so that each page lies beside the CPU thread that will use it.
    return fill(torch.zeros(count, device=tile.device), tile)


def holds(buffer: torch.Tensor, tile: torch.Tensor) -> bool:
    """Return whether the buffer consists of the tile, repeated from start to end."""
    whole = len(buffer) // TILE_ELEMENTS
    rows, rest = buffer[: whole * TILE_ELEMENTS], buffer[whole * TILE_ELEMENTS :]
    tiles = tile.expand(whole, -1)
    return torch.equal(rows.view(tiles.shape), tiles) and torch.equal(rest, tile[: len(rest)])
