"""Writes the decision log's file, and keeps it within its limits. Every call blocks."""

import fcntl
import math
import os
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from attrs import define, field

from autoscaler.config.agent import DecisionLogSettings
from autoscaler.events.decision_log import schema
from autoscaler.events.decision_log.entries import (
    HOUR,
    SPENDING_SUMS,
    SUMS,
    Entry,
    EntryKind,
    Totals,
)

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_DELETED_AT_ONCE = 500
_HOLDS_KEPT_FIRST = 24 * HOUR
_ADD_HOUR = f"""
INSERT INTO hours VALUES ({", ".join("?" * (4 + len(SUMS)))})
ON CONFLICT (time, policy) DO UPDATE SET
    low = min(coalesce(low, excluded.low), coalesce(excluded.low, low)),
    peak = max(coalesce(peak, excluded.peak), coalesce(excluded.peak, peak)),
    {", ".join(f"{name} = {name} + excluded.{name}" for name in SUMS)}
"""
_ADD_SPENDING = f"""
INSERT INTO spending VALUES ({", ".join("?" * (3 + len(SPENDING_SUMS)))})
ON CONFLICT (time, policy) DO UPDATE SET
    peak = max(peak, excluded.peak),
    {", ".join(f"{name} = {name} + excluded.{name}" for name in SPENDING_SUMS)}
"""
_BY_THE_HOUR = ("hours", "spending")


@define
class FileWriter:
    """The one writer of a file. It opens it when first needed, and again after any failure."""

    path: Path
    settings: DecisionLogSettings
    _db: sqlite3.Connection | None = None
    _lock: int | None = None
    _inode: int = 0
    _numbers: dict[tuple[str, str], int] = field(factory=dict)
    _units: dict[str, str | None] = field(factory=dict)
    _expired_at: float = -math.inf

    def write(self, entries: Sequence[Entry], hours: Sequence[Totals], now: float) -> None:
        """All or nothing. Raise Unusable."""
        try:
            with self._open() as db:
                self._expire(db, now)
                self._insert(db, entries, hours, now)
                self._make_room(db, now)
        except (sqlite3.Error, OSError) as error:
            self._disconnect()
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                raise schema.Unusable(f"{error}; {self._set_aside()}") from None
            raise schema.Unusable(getattr(error, "strerror", None) or str(error)) from None
        except Exception:
            self._disconnect()
            raise

    def close(self) -> None:
        self._disconnect()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _disconnect(self) -> None:
        db, self._db, self._numbers, self._units = self._db, None, {}, {}
        if db:
            db.close()

    def _open(self) -> sqlite3.Connection:
        if self._db and self.path.exists() and self.path.stat().st_ino == self._inode:
            return self._db
        # If someone has deleted the file, what is written to it would be lost.
        self.close()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(f"{self.path}.lock", os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            why = "another agent writes to it; give each its own decision_log.file"
            raise schema.Unusable(why) from None
        if not self.path.exists():
            self.path.touch(mode=0o600)
        self._inode = self.path.stat().st_ino
        # The calls come one at a time, though from any thread.
        db = self._db = sqlite3.connect(self.path, timeout=1, check_same_thread=False)
        if not schema.is_created(db):
            schema.create(db)
        # A reader then never holds up a write, and a crash loses at most the last moment.
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;"
            "PRAGMA journal_size_limit = 4194304;"
        )
        db.execute(schema.SPENDING_TABLE)
        db.execute(schema.UNITS_TABLE)
        return db

    def _set_aside(self) -> str:
        try:
            for suffix in ("-wal", "-shm", ""):
                if (part := Path(f"{self.path}{suffix}")).exists():
                    part.replace(f"{self.path}.damaged{suffix}")
        except OSError as error:
            return f"it cannot be moved aside: {error.strerror}"
        return f"it was moved to {self.path.name}.damaged, and a new one is begun"

    def _insert(
        self, db: sqlite3.Connection, entries: Sequence[Entry], hours: Sequence[Totals], now: float
    ) -> None:
        def policy(of: Entry | Totals) -> int:
            if (key := (of.id, of.name)) not in self._numbers:
                named = _text(of.id), _text(of.name)
                seen = "ON CONFLICT (id, name) DO UPDATE SET seen = excluded.seen"
                db.execute(f"INSERT INTO policies VALUES (NULL, ?, ?, ?) {seen}", (*named, now))
                found = db.execute("SELECT number FROM policies WHERE id = ? AND name = ?", named)
                self._numbers[key] = found.fetchone()[0]
            return self._numbers[key]

        rows = [
            (
                *(e.time, policy(e), e.kind, e.state, e.before, e.count, e.wanted),
                *(_text(e.reason), schema.pack(e.steps), _text(e.agent)),
            )
            for e in entries
        ]
        db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        sums = [(int(h.time), policy(h), h.low, h.peak, *_sums_of(h)) for h in hours]
        db.executemany(_ADD_HOUR, sums)
        spending = [
            (int(h.time), policy(h), spent.peak, *(getattr(spent, n) for n in SPENDING_SUMS))
            for h in hours
            if (spent := h.spending)
        ]
        db.executemany(_ADD_SPENDING, spending)
        self._note_units(db, entries, hours)

    def _note_units(
        self, db: sqlite3.Connection, entries: Sequence[Entry], hours: Sequence[Totals]
    ) -> None:
        # A file's policy can change its type. Only hours show that, since an entry may lack a unit.
        units: dict[str, str | None] = {each.id: each.unit for each in entries if each.unit}
        for policy_id, unit in (units | {each.id: each.unit for each in hours}).items():
            if self._units.get(policy_id, "") != unit:
                self._units[policy_id] = unit
                db.execute("DELETE FROM units WHERE id = ?", (_text(policy_id),))
                if unit:
                    db.execute("INSERT INTO units VALUES (?, ?)", (_text(policy_id), unit))

    def _expire(self, db: sqlite3.Connection, now: float) -> None:
        if 0 <= now - self._expired_at < HOUR:
            return
        self._expired_at, self._numbers, self._units = now, {}, {}
        oldest = now - self.settings.retention
        db.execute("DELETE FROM entries WHERE time < ?", (oldest,))
        for table in _BY_THE_HOUR:
            db.execute(f"DELETE FROM {table} WHERE time < ?", (oldest - HOUR,))
        # `seen` is brought up to date only once in each of these periods.
        db.execute("DELETE FROM policies WHERE seen < ?", (oldest - 3 * HOUR,))
        db.execute("DELETE FROM units WHERE id NOT IN (SELECT id FROM policies)")

    def _make_room(self, db: sqlite3.Connection, now: float) -> None:
        """Old holds go first, since a noisy policy must not push out the others' actions."""

        def pages(kind: str) -> int:
            return int(db.execute(f"PRAGMA {kind}_count").fetchone()[0])

        def delete(where: str, *values: object) -> bool:
            oldest = f"SELECT rowid FROM entries WHERE {where} ORDER BY time LIMIT ?"
            found = db.execute(
                f"DELETE FROM entries WHERE rowid IN ({oldest})", (*values, _DELETED_AT_ONCE)
            )
            return found.rowcount > 0

        most = self.settings.max_size_mb * 2**20 // db.execute("PRAGMA page_size").fetchone()[0]
        if pages("page") <= most:
            return
        first, has_holds = "SELECT min(time) FROM {}", True
        # Well below the limit, so that this is not needed again on the next write.
        while pages("page") - pages("freelist") > most * 0.95:
            old_holds = "kind = ? AND time < ?", EntryKind.HELD, now - _HOLDS_KEPT_FIRST
            if has_holds := has_holds and delete(*old_holds):
                continue
            entry, hour = (db.execute(first.format(t)).fetchone()[0] for t in ("entries", "hours"))
            if hour is not None and (entry is None or hour + HOUR <= entry):
                for table in _BY_THE_HOUR:
                    db.execute(f"DELETE FROM {table} WHERE time <= ?", (hour,))
            elif not delete("1"):
                break
        # Each step of this statement frees one page, and `execute` takes only one.
        for _ in range(min(pages("page") - int(most * 0.95), pages("freelist"))):
            db.execute("PRAGMA incremental_vacuum(1)").fetchall()


def _sums_of(totals: Totals) -> list[float]:
    sums = [getattr(totals, name) for name in SUMS]
    # What rounding added to a node group's time would read as time without a price, and it would
    # move the mean of a size.
    return sums if totals.spending or totals.unit else [round(each, 1) for each in sums]


def _text(text: str) -> str:
    """A name from Nomad need not be valid Unicode."""
    return text.encode(errors="backslashreplace").decode()
