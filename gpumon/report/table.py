"""Aligned columns of plain text, which read the same in a terminal, a pipe and a log."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len

from gpumon.strings import printable

# One endless cell must not make every row as long.
_WIDEST = 200


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Return a line for each row, with the columns in `right` aligned to the right.

    The last cell of a short row runs on, and sets no column's width.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    count = max(len(row) for row in cells)
    widths = [
        max((cell_len(row[i]) for row in cells if i < len(row) - (len(row) < count)), default=0)
        for i in range(count)
    ]
    widths = [min(width, _WIDEST) for width in widths]

    def line(row: list[str]) -> str:
        padded = []
        for i, cell in enumerate(row):
            runs_on = i == len(row) - 1 and len(row) < count
            padding = " " * (widths[i] - cell_len(cell))
            padded.append(padding + cell if i in right and not runs_on else cell + padding)
        return "  ".join(padded).rstrip()

    return [line(row) for row in cells]
