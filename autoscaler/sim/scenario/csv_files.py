"""Reads a CSV file into rows of text, as people and their tools save one."""

import csv
import io
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from autoscaler.config import files
from autoscaler.config.problems import Place, UnreadableFile

if TYPE_CHECKING:
    from _csv import Reader

MAX_TRACE_BYTES = 16 * 2**20
DELIMITERS = ";\t|,"
SAMPLE = 50
"""So many rows are enough to tell a file's form."""
# Excel on Windows saves windows-1252. Any bytes are valid latin-1, so nothing is left to a guess.
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")
# Such as #N/A or #DIV/0!, which begin as a comment does.
_FAILED_FORMULA = re.compile(r"#(N/A|[A-Z/0]+[!?])")


def read_text(path: str) -> str:
    from bs4 import UnicodeDammit  # Slow to load, and most scenarios have no trace.

    # The library would log a warning about an empty file.
    data = files.read_bytes(path, MAX_TRACE_BYTES) or b"\n"
    return UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""


def head_of(text: str) -> str:
    return "".join(text[: 2**16].splitlines(keepends=True)[: 4 * SAMPLE])


def likely_decimal(delimiter: str) -> str | None:
    """In a file that is split at commas, a bare point can only be the decimal one."""
    return "." if delimiter == "," else None


def rows_of(text: str, delimiter: str, path: str) -> list[tuple[int, list[str]]]:
    """As `split`, for a whole file. A quote that is left open would swallow the rows below it."""
    lines = io.StringIO(text, newline=None).readlines()
    rows, reader, start = split(text, delimiter, path), _reader(lines, delimiter), 0
    for _ in reader:
        if reader.line_num > start + 1:
            try:
                list(_reader(lines[start : reader.line_num], delimiter, strict=True))
            except csv.Error:
                cause = "a quote opens in this row and is not closed"
                raise UnreadableFile(Place(path, start + 1), cause) from None
        start = reader.line_num
    return rows


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> "Reader":
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def split(text: str, delimiter: str, path: str) -> list[tuple[int, list[str]]]:
    """Each row with its line, less empty rows and comments."""
    reader = _reader(io.StringIO(text, newline=None), delimiter)
    try:
        rows = []
        for row in reader:
            row[:] = (cell.strip(" \t\u00a0\ufeff\x1a") for cell in row)
            # Spreadsheets pad every row to the widest.
            while row and not row[-1]:
                row.pop()
            if row and (not row[0].startswith("#") or _FAILED_FORMULA.fullmatch(row[0])):
                rows.append((reader.line_num, row))
        return rows
    except csv.Error as error:
        raise UnreadableFile(Place(path, reader.line_num), f"this is not CSV: {error}") from None
