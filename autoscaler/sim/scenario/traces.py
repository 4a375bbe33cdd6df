"""Reads a load trace from a CSV file, as people and their tools save one."""

import array
import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Sequence

from attrs import frozen

from autoscaler.config import files
from autoscaler.config.problems import Place, Unreadable, suggest
from autoscaler.sim.load import Trace
from autoscaler.sim.scenario import cells
from autoscaler.sim.scenario.cells import BadCell

MAX_TRACE_BYTES = 64 * 2**20
_DELIMITERS = ";\t|,"
_SAMPLE = 50


@frozen(kw_only=True)
class TraceOptions:
    column: str | None = None
    date_order: str | None = None
    decimal: str | None = None


@frozen
class _Table:
    header: Sequence[str]
    lines: Sequence[int]
    columns: Sequence[Sequence[str]]
    delimiter: str

    def name(self, index: int) -> str:
        return (self.header[index] if index < len(self.header) else "") or str(index + 1)


def read_trace(path: str, options: TraceOptions) -> Trace:
    table = _read_table(_decode(files.read_bytes(path, MAX_TRACE_BYTES)), path)
    stamps, used = _time_column(table)
    column = table.columns[_value_column(table, used, options.column, path)]
    # In a file that is split at commas, a bare point can only be the decimal one.
    likely = {";": ","}.get(table.delimiter, ".")
    try:
        times, dated = cells.read_times(stamps, table.name(used[0]), options.date_order)
        values = cells.read_numbers(column, options.decimal, likely)
    except BadCell as error:
        raise Unreadable(Place(path, table.lines[error.row]), str(error)) from None

    rows: dict[float, tuple[float, int]] = {}
    for time, value, line in zip(times, values, table.lines, strict=True):
        if value is not None and (first := rows.setdefault(time, (value, line)))[0] != value:
            cause = f"line {first[1]} has the same time and another value"
            raise Unreadable(
                Place(path, line), f"{cause}; export one series, with full times in UTC"
            )
    if len(rows) < 2:
        raise Unreadable(Place(path), "a trace needs at least two rows with a time and a value")
    ordered = sorted(rows)
    return Trace(
        start=ordered[0] if dated else None,
        offsets=array.array("d", (round(time - ordered[0], 3) for time in ordered)),
        values=array.array("d", (rows[time][0] for time in ordered)),
    )


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")  # What Excel saves on Windows.


def _rows(text: str, delimiter: str, path: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = (
            (reader.line_num, [cell.strip(" \t\u00a0\ufeff\x1a") for cell in row]) for row in reader
        )
        return [(line, row) for line, row in rows if any(row) and not row[0].startswith("#")]
    except csv.Error as error:
        raise Unreadable(Place(path, reader.line_num), f"this is not CSV: {error}") from None


def _is_data(row: Sequence[str]) -> bool:
    numeric = [cell for cell in row if cells.is_moment(cell) or cells.looks_like_number(cell)]
    gaps = any(map(cells.is_gap, row))
    return len(numeric) >= 2 or (
        gaps and bool(numeric) and all(c in numeric or cells.is_gap(c) for c in row)
    )


def _read_table(text: str, path: str) -> _Table:
    head = "".join(text[: 2**16].splitlines(keepends=True)[:_SAMPLE])
    found = {each: sum(_is_data(row) for _, row in _rows(head, each, path)) for each in _DELIMITERS}
    # A decimal comma makes "," split every row too, so it has to do better than the others.
    delimiter = max(found, key=lambda each: found[each] * (0.5 if each == "," else 1))
    rows = _rows(text, delimiter, path)
    first = next((n for n, (_, row) in enumerate(rows) if _is_data(row)), None)
    if first is None:
        cause = "no row has a time and a value, separated by a comma, a semicolon or a tab"
        raise Unreadable(Place(path), cause)
    # A row with a time and a bad value is to be reported, not taken for the header.
    while (
        first
        and len(row := rows[first - 1][1]) == len(rows[first][1])
        and any(map(cells.is_moment, row))
    ):
        first -= 1
    header = rows[first - 1][1] if first and len(rows[first - 1][1]) > 1 else []
    # Exports that are joined together repeat their header.
    body = [(line, row) for line, row in rows[first:] if row != header]
    width = len(header) or Counter(len(row) for _, row in body).most_common(1)[0][0]
    for line, row in body:
        if any(row[width:]):
            cause = (
                f"this row has {len(row)} fields and the "
                f"{'header has' if header else 'others have'} {width}"
            )
            raise Unreadable(Place(path, line), f"{cause}; quote numbers that hold a {delimiter!r}")
    columns = [[row[n] if n < len(row) else "" for _, row in body] for n in range(width)]
    return _Table(header, [line for line, _ in body], columns, delimiter)


def _mostly(column: Sequence[str], test: re.Pattern[str]) -> bool:
    sample = [cell for cell in column if not cells.is_gap(cell)][:_SAMPLE]
    return 2 * sum(bool(test.fullmatch(cell)) for cell in sample) > len(sample)


def _time_column(table: _Table) -> tuple[Sequence[str], list[int]]:
    """The times as text, and the columns that they came from."""
    indexes = range(len(table.columns))
    dates = [n for n in indexes if _mostly(table.columns[n], cells.DATE)]
    clocks = [n for n in indexes if _mostly(table.columns[n], cells.CLOCK)]
    if dates and clocks and ":" not in table.columns[dates[0]][0]:
        pairs = zip(table.columns[dates[0]], table.columns[clocks[0]], strict=True)
        return [f"{date} {clock}" for date, clock in pairs], [dates[0], clocks[0]]
    named = [n for n in indexes if cells.TIME_HEADER.search(table.name(n))]
    epochs = [n for n in indexes if _mostly(table.columns[n], cells.EPOCH)]
    chosen = [*dates, *clocks, *(n for n in named if n in epochs), *named, *epochs, 0][0]
    return table.columns[chosen], [chosen]


def _value_column(table: _Table, used: Sequence[int], wanted: str | None, path: str) -> int:
    others = [n for n in range(len(table.columns)) if n not in used]
    place = Place(path, table.lines[0])
    if wanted is not None:
        for index in others:
            if wanted.casefold() in (table.name(index).casefold(), str(index + 1)):
                return index
        hint = suggest(wanted, map(table.name, others))
        raise Unreadable(place, f'there is no column "{wanted}"{hint}')
    numeric = [n for n in others if _mostly(table.columns[n], cells.NUMBER)]
    # A spreadsheet's row numbers have no heading.
    numeric = [n for n in numeric if n < len(table.header) and table.header[n]] or numeric
    if len(numeric) > 1:
        names = ", ".join(f'"{table.name(n)}"' for n in numeric)
        raise Unreadable(place, f"several columns hold numbers; set column to one of {names}")
    if not numeric:
        raise Unreadable(place, "no column beside the time holds numbers")
    return numeric[0]
