"""Plain-text tables for a terminal or a log."""

from collections.abc import Iterator, Sequence


def format_table(
    columns: Sequence[str], rows: Sequence[Sequence[object]], label_column_count: int = 1
) -> Iterator[str]:
    """Aligns a table. No cell is truncated or wrapped, so the output can be searched and piped at any terminal width.

    Args:
        columns: The column headers.
        rows: One cell for each column.
        label_column_count: The number of leading columns that align left. The others align right.

    Yields:
        The header line, then one line for each row.
    """
    cells = [[str(cell) for cell in row] for row in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(
            cell.ljust(widths[index]) if index < label_column_count else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        ).rstrip()
