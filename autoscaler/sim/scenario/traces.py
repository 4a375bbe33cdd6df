"""Reads a load trace from a CSV file, as people and their tools save one."""

import array
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from attrs import frozen

from autoscaler.config.problems import Place, UnreadableFile, suggest
from autoscaler.sim.load import Trace
from autoscaler.sim.scenario import cells, csv_files
from autoscaler.sim.scenario.cells import BadCell
from autoscaler.sim.scenario.csv_files import SAMPLE

_MOST_COLUMNS = 256


@frozen(kw_only=True)
class TraceOptions:
    """The keys of a `trace` block that say how to read an ambiguous file."""

    column: str | None = None
    date_order: str | None = None
    decimal: str | None = None


@frozen
class _Table:
    header: Sequence[str]
    lines: Sequence[int]
    rows: Sequence[Sequence[str]]
    width: int
    delimiter: str

    def column(self, index: int) -> Iterator[str]:
        return (row[index] if index < len(row) else "" for row in self.rows)

    def name(self, index: int) -> str:
        return (self.header[index] if index < len(self.header) else "") or str(index + 1)


def read_trace(path: str, options: TraceOptions) -> Trace:
    table = _read_table(csv_files.read_text(path), path)
    stamps, used = _time_column(table)
    column = list(table.column(_value_column(table, used, options.column, path)))
    likely = csv_files.likely_decimal(table.delimiter)
    try:
        times, dated = cells.read_times(stamps, table.name(used[0]), options.date_order)
        values = cells.read_numbers(column, options.decimal, likely)
    except BadCell as error:
        raise UnreadableFile(Place(path, table.lines[error.row]), str(error)) from None

    rows: dict[float, tuple[float, int]] = {}
    for time, value, line in zip(times, values, table.lines, strict=True):
        if value is not None and (first := rows.setdefault(time, (value, line)))[0] != value:
            fix = "export one series, with full times in UTC"
            cause = f"line {first[1]} has the same time and another value; {fix}"
            raise UnreadableFile(Place(path, line), cause)
    if len(rows) < 2:
        raise UnreadableFile(Place(path), "a trace needs at least two rows with a time and a value")
    ordered = sorted(rows)
    return Trace(
        start=ordered[0] if dated else None,
        offsets=array.array("d", (round(time - ordered[0], 3) for time in ordered)),
        values=array.array("d", (rows[time][0] for time in ordered)),
    )


def _first_data_row(rows: Sequence[Sequence[str]]) -> tuple[int, int] | None:
    """Its index, and the column in which it has a time, as the rows below it do."""
    sample = [row[:_MOST_COLUMNS] for row in rows[:SAMPLE]]
    moments = Counter(n for row in sample for n, cell in enumerate(row) if cells.is_moment(cell))
    column, found = moments.most_common(1)[0] if moments else (0, 0)
    # Otherwise the times are plain numbers, and a date is only part of a title.
    dated = found > 1 or len(sample) < 3
    column, is_time = (column, cells.is_moment) if dated else (0, cells.ELAPSED.fullmatch)
    for index, row in enumerate(sample):
        if column < len(row) and is_time(row[column]) and sum(map(bool, row)) > 1:
            return index, column
    return None


def _fit(head: str, delimiter: str, path: str) -> float:
    """How many rows have a time and a value. `csv.Sniffer` is misled by titles, notes and text."""
    rows = [row for _, row in csv_files.split(head, delimiter, path)]
    if (first := _first_data_row(rows)) is None:
        return 0
    fitting = sum(sum(map(cells.is_datum, row)) > 1 for row in rows[first[0] :]) + 0.1
    # A decimal comma makes "," split every row too, so it has to do better than the others.
    return fitting / 2 if delimiter == "," else fitting


def _read_table(text: str, path: str) -> _Table:
    head = csv_files.head_of(text)
    delimiter = max(csv_files.DELIMITERS, key=lambda each: _fit(head, each, path))
    rows = csv_files.rows_of(text, delimiter, path)
    if (found := _first_data_row([row for _, row in rows[:SAMPLE]])) is None:
        cause = "no row has a time and a value, separated by a comma, a semicolon or a tab"
        raise UnreadableFile(Place(path), cause)
    first, column = found
    # The header is the nearest row above that is not a time without a value.
    above = (row for _, row in reversed(rows[:first]) if not cells.is_moment("".join(row)))
    header = next(above, [])
    header = header if len(header) > max(column, 1) else []
    # Exports that are joined together repeat their header.
    body = [(line, row) for line, row in rows[first:] if row != header]
    width = len(header) or Counter(len(row) for _, row in body if len(row) > 1).most_common(1)[0][0]
    for line, row in body:
        if len(row) > width:
            usual = f"the {'header has' if header else 'others have'} {width}"
            fix = f"quote numbers that hold a {delimiter!r}"
            cause = f"this row has {len(row)} fields and {usual}; {fix}"
            raise UnreadableFile(Place(path, line), cause)
    if width > _MOST_COLUMNS:
        raise UnreadableFile(Place(path), f"there are more than {_MOST_COLUMNS} columns")
    return _Table(header, [line for line, _ in body], [row for _, row in body], width, delimiter)


def _mostly(column: Iterable[str], test: re.Pattern[str]) -> bool:
    sample = list(itertools.islice((cell for cell in column if not cells.is_gap(cell)), SAMPLE))
    return 2 * sum(bool(test.fullmatch(cells.plain(cell[:100]))) for cell in sample) > len(sample)


def _time_column(table: _Table) -> tuple[Sequence[str], list[int]]:
    """The times as text, and the columns that they came from."""
    indexes = range(table.width)
    dates = [n for n in indexes if _mostly(table.column(n), cells.DATE)]
    clocks = [n for n in indexes if _mostly(table.column(n), cells.CLOCK)]
    if dates and clocks and ":" not in next(table.column(dates[0])):
        pairs = zip(table.column(dates[0]), table.column(clocks[0]), strict=True)
        return [f"{date} {clock}" for date, clock in pairs], [dates[0], clocks[0]]
    named = [n for n in indexes if cells.TIME_HEADER.search(table.name(n))]
    epochs = [n for n in indexes if _mostly(table.column(n), cells.EPOCH)]
    chosen = [*dates, *clocks, *(n for n in named if n in epochs), *named, *epochs, 0][0]
    return list(table.column(chosen)), [chosen]


def _value_column(table: _Table, used: Sequence[int], wanted: str | None, path: str) -> int:
    others = [n for n in range(table.width) if n not in used]
    place = Place(path, table.lines[0])
    if wanted is not None:
        for index in others:
            if wanted.casefold() in (table.name(index).casefold(), str(index + 1)):
                return index
        hint = suggest(wanted, map(table.name, others))
        raise UnreadableFile(place, f'there is no column "{wanted}"{hint}')
    numeric = [n for n in others if _mostly(table.column(n), cells.NUMBER)]
    # A spreadsheet's row numbers have no heading.
    numeric = [n for n in numeric if n < len(table.header) and table.header[n]] or numeric
    if len(numeric) > 1:
        names = ", ".join(f'"{table.name(n)}"' for n in numeric)
        raise UnreadableFile(place, f"several columns hold numbers; set column to one of {names}")
    if not numeric:
        raise UnreadableFile(place, "no column beside the time holds numbers")
    return numeric[0]
