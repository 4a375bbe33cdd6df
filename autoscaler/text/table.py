from collections.abc import Iterator, Sequence

from autoscaler.text.escaping import printable


def aligned(
    rows: Sequence[Sequence[str]], *, numbers_from: int | None = None, widest: int | None = None
) -> Iterator[str]:
    """Rows as lines of columns. Those from index `numbers_from` on are aligned to the right.

    A cell longer than `widest` sticks out, instead of widening its column.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths = [min(width, widest or width) for width in widths]
    for row in cells:
        left = [*map(str.ljust, row[:numbers_from], widths)]
        right = map(str.rjust, row[len(left) :], widths[len(left) :])
        yield "  ".join([*left, *right]).rstrip()
