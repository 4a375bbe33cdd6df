"""Reads a task trace: a CSV file with a header, and a row for each task."""

import re
from collections.abc import Sequence

from autoscaler.config.problems import Place, UnreadableFile, suggest
from autoscaler.sim.scenario import cells, csv_files
from autoscaler.sim.scenario.cells import BadCell
from autoscaler.sim.scenario.model import Task

COLUMNS = ("at_seconds", "lasts_seconds", "type", "cpu", "memory")
_UNITS = {"at_seconds": "seconds", "lasts_seconds": "seconds", "cpu": "MHz", "memory": "MB"}
_TYPES = ("service", "batch")
_LARGEST = 10**9

_Rows = Sequence[tuple[int, list[str]]]


def read_tasks(path: str, decimal: str | None = None) -> list[Task]:
    """In the order in which they are submitted."""
    text = csv_files.read_text(path)
    head = csv_files.head_of(text)
    delimiter = max(
        csv_files.DELIMITERS,
        key=lambda each: max(map(_likeness, csv_files.split(head, each, path)), default=0),
    )
    rows = _in_order(csv_files.rows_of(text, delimiter, path), delimiter, path)
    # All the numbers together decide the decimal mark, since a column may have no telling one.
    amounts = [(line, name, row[COLUMNS.index(name)]) for line, row in rows for name in _UNITS]
    texts = [cell for _, _, cell in amounts]
    try:
        for index, (_, name, cell) in enumerate(amounts):
            if cells.unit_of(cell):
                raise BadCell(index, cell, f"must be a plain number of {_UNITS[name]}")
        values = cells.read_numbers(texts, decimal, csv_files.likely_decimal(delimiter))
        numbers = [_checked(n, amounts[n][1], texts[n], value) for n, value in enumerate(values)]
    except BadCell as error:
        line, name, _ = amounts[error.row]
        raise UnreadableFile(Place(path, line), f"{name}: {error}") from None
    tasks = []
    for index, (line, row) in enumerate(rows):
        at, lasts, cpu, memory = numbers[index * len(_UNITS) : (index + 1) * len(_UNITS)]
        kind = _type(row[COLUMNS.index("type")], Place(path, line))
        tasks.append(Task(at=at, lasts=lasts, type=kind, cpu=int(cpu), memory=int(memory)))
    return sorted(tasks, key=lambda each: each.at)


def _names(row: Sequence[str]) -> list[str]:
    """So that "At seconds" and "at (seconds)" will do."""
    return ["_".join(re.findall(r"[^\W_]+", cells.plain(cell[:100]).lower())) for cell in row]


def _likeness(row: tuple[int, list[str]]) -> int:
    """To the header."""
    return len(set(_names(row[1])).intersection(COLUMNS))


def _in_order(rows: _Rows, delimiter: str, path: str) -> _Rows:
    """The rows below the header, each with one cell for each of COLUMNS."""
    first, header = max(rows[: csv_files.SAMPLE], key=_likeness, default=(1, []))
    names = _names(header)
    for name in COLUMNS:
        if name not in names:
            cause = f'there is no column "{name}"; the header must have {", ".join(COLUMNS)}'
            raise UnreadableFile(Place(path, first), cause)
        if names.count(name) > 1:
            raise UnreadableFile(Place(path, first), f'there are two columns "{name}"')
    found, indexes = [], [names.index(name) for name in COLUMNS]
    # Exports that are joined together repeat their header.
    for line, row in (each for each in rows if each[0] > first and each[1] != header):
        if len(row) > len(header):
            fix = f"quote numbers that hold a {delimiter!r}"
            cause = f"this row has {len(row)} fields and the header has {len(header)}; {fix}"
            raise UnreadableFile(Place(path, line), cause)
        found.append((line, [row[index] if index < len(row) else "" for index in indexes]))
    if not found:
        raise UnreadableFile(Place(path, first), "there is no task below the header")
    return found


def _checked(index: int, name: str, cell: str, value: float | None) -> float:
    if value is None:
        raise BadCell(index, cell, "is no value, and each task needs one")
    if value > _LARGEST:
        raise BadCell(index, cell, f"is over {_LARGEST:,} {_UNITS[name]}")
    if _UNITS[name] != "seconds" and not value.is_integer():
        raise BadCell(index, cell, f"must be a whole number of {_UNITS[name]}")
    return value


def _type(cell: str, place: Place) -> str:
    if (kind := cells.plain(cell[:100]).lower()) not in _TYPES:
        cause = f'type: {cell[:60]!r} must be "service" or "batch"{suggest(kind, _TYPES)}'
        raise UnreadableFile(place, cause)
    return kind
