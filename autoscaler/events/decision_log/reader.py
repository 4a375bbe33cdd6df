"""Reads a decision log's file, whether or not its agent runs. Every call blocks."""

import contextlib
import json
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from attrs import frozen

from autoscaler.events.decision_log import schema
from autoscaler.events.decision_log.entries import (
    CHANGES,
    HOUR,
    SPENDING_SUMS,
    SUMS,
    Entry,
    EntryKind,
    Led,
    Spending,
    Totals,
)

_DEADLINE = 20.0
_OF_POLICIES = (
    "policy IN (SELECT number FROM policies WHERE id IN (SELECT value FROM json_each(?)))"
)
_ENTRY = "time", "id", "name", "kind", "state", "before", "count", "wanted", "reason", "agent"


@frozen
class KnownPolicy:
    """A policy that a log has something on."""

    id: str
    name: str


@frozen
class FileReader:
    """Queries on one open file."""

    _db: sqlite3.Connection
    _units: Mapping[str, str]
    """By ID, of the policies that size tasks."""

    def policies(self) -> list[KnownPolicy]:
        found = self._db.execute("SELECT id, name FROM policies WHERE id != ''")
        return [KnownPolicy(*row) for row in found]

    def led(self, since: float, until: float) -> tuple[Led, ...]:
        return tuple(Led(each.time, each.seconds) for each in self.hours([""], since, until))

    def entries(
        self, ids: Collection[str] | None, since: float, until: float, limit: int
    ) -> list[Entry]:
        """The newest, of these policies or else of all. Only the first case has `steady`."""
        period = "time >= ? AND time <= ?"
        if ids is None:
            return self._entries(f"{period} AND state IS NOT 'steady'", (since, until), limit)
        return self._entries(f"{_OF_POLICIES} AND {period}", (_list(ids), since, until), limit)

    def latest_before(self, ids: Collection[str], before: float) -> Iterator[Entry]:
        """Each policy's last change of the count, and its last change of state."""
        where = f"{_OF_POLICIES} AND time < ? AND kind IN (SELECT value FROM json_each(?))"
        for policy_id in ids:
            for kinds in (CHANGES, [EntryKind.HELD]):
                yield from self._entries(where, (_list([policy_id]), before, _list(kinds)), 1)

    def hours(self, ids: Collection[str], since: float, until: float) -> list[Totals]:
        first, last = self._db.execute(
            "SELECT (SELECT min(time) FROM hours), (SELECT max(time) FROM hours)"
        ).fetchone()
        if first is None:
            return []
        # Each is looked up, since the table is in the order of time and may hold a million rows.
        starts = range(max(int(since // HOUR * HOUR), first), int(min(until, last)) + 1, HOUR)
        where = f"time IN (SELECT value FROM json_each(?)) AND {_OF_POLICIES}"
        return self._totals(where, (_list(starts), _list(ids)), by_hour=True)

    def totals(self, since: float, until: float) -> list[Totals]:
        """Each policy's sums over the hours that begin in a period."""
        found = self._totals("time >= ? AND time < ?", (since, until), by_hour=False)
        return [each for each in found if each.id]

    def _entries(self, where: str, values: tuple[object, ...], limit: int) -> list[Entry]:
        newest = f"SELECT rowid FROM entries WHERE {where} ORDER BY time DESC LIMIT ?"
        found = self._db.execute(
            f"SELECT steps, {', '.join(_ENTRY)} FROM entries JOIN policies ON number = policy "
            f"WHERE entries.rowid IN ({newest}) ORDER BY time DESC, entries.rowid DESC",
            (*values, limit),
        )
        return [
            Entry(
                steps=schema.unpack(steps),
                unit=self._units.get(row[1]),
                **dict(zip(_ENTRY, row, strict=True)),
            )
            for steps, *row in found
        ]

    def _totals(self, where: str, values: tuple[object, ...], *, by_hour: bool) -> list[Totals]:
        by = "time, policy" if by_hour else "policy"
        groups, spent = self._spending(where, values, by_hour=by_hour)
        sums = ", ".join(f"sum({name})" for name in SUMS)
        grouped = f"SELECT policy, min(time), min(low), max(peak), {sums} FROM hours WHERE {where}"
        named = f"({grouped} GROUP BY {by}) AS sums JOIN policies ON number = policy"
        found = self._db.execute(f"SELECT id, name, sums.* FROM {named}", values)
        names = "time", "low", "peak", *SUMS
        return [
            Totals(
                id=policy_id,
                name=name,
                unit=self._units.get(policy_id),
                spending=spent.get((number, row[0] * by_hour), Spending())
                if number in groups
                else None,
                **dict(zip(names, row, strict=True)),
            )
            for policy_id, name, number, *row in found
        ]

    def _spending(
        self, where: str, values: tuple[object, ...], *, by_hour: bool
    ) -> tuple[set[int], dict[tuple[int, int], Spending]]:
        """The policies of node groups, and their sums by policy and by hour or else 0.

        The first are those of any time, so that hours which have no sums are known to lack them.
        """
        if not _has_table(self._db, "spending"):
            return set(), {}
        groups = {number for (number,) in self._db.execute("SELECT DISTINCT policy FROM spending")}
        sums = ", ".join(f"sum({name})" for name in SPENDING_SUMS)
        found = self._db.execute(
            f"SELECT policy, {'time' if by_hour else '0'} AS hour, max(peak), {sums} "
            f"FROM spending WHERE {where} GROUP BY policy, hour",
            values,
        )
        return groups, {
            (number, hour): Spending(**dict(zip(("peak", *SPENDING_SUMS), row, strict=True)))
            for number, hour, *row in found
        }


@contextlib.contextmanager
def reading(path: Path) -> Iterator[FileReader]:
    """Raise Unusable, also from the queries in the block."""
    deadline = time.monotonic() + _DEADLINE
    try:
        path.stat()
        with contextlib.closing(_connect(path.absolute())) as db:
            # A thread cannot be cancelled, so the query has to end itself.
            db.set_progress_handler(lambda: time.monotonic() > deadline, 1_000_000)
            db.execute("PRAGMA temp_store = MEMORY")
            if not schema.is_created(db):
                raise schema.Unusable("it is empty")
            units = db.execute("SELECT id, unit FROM units") if _has_table(db, "units") else ()
            yield FileReader(db, dict(units))
    except (sqlite3.Error, OSError, zlib.error, json.JSONDecodeError) as error:
        raise schema.Unusable(getattr(error, "strerror", None) or str(error)) from None


def _connect(path: Path) -> sqlite3.Connection:
    # With no write-ahead log it has no writer, and reading then needs no right to write beside it.
    is_live = Path(f"{path}-wal").exists()
    return sqlite3.connect(f"{path.as_uri()}?{'mode=ro' if is_live else 'immutable=1'}", uri=True)


def _has_table(db: sqlite3.Connection, name: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone())


def _list(values: Collection[object]) -> str:
    return json.dumps(list(values))
