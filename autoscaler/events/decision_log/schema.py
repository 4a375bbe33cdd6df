"""The decision log's file, format 1. A later format must read this one, or migrate it."""

import json
import sqlite3
import zlib
from collections.abc import Iterable

from autoscaler.decide.reasoning import Step
from autoscaler.events.decision_log.entries import SPENDING_SUMS, SUMS
from autoscaler.sdk import PluginError

FORMAT = 1
_APPLICATION = int.from_bytes(b"nmas")
_TABLES = """
CREATE TABLE policies (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, name TEXT NOT NULL, seen REAL NOT NULL,
    UNIQUE (id, name)
);
CREATE TABLE entries (
    time REAL NOT NULL, policy INTEGER NOT NULL, kind TEXT NOT NULL, state TEXT, before INTEGER,
    count INTEGER, wanted INTEGER, reason TEXT NOT NULL, steps BLOB, agent TEXT NOT NULL
);
CREATE INDEX entries_by_time ON entries (time);
CREATE INDEX entries_by_policy ON entries (policy, time);
CREATE TABLE hours (
    time INTEGER NOT NULL, policy INTEGER NOT NULL, low INTEGER, peak INTEGER, {sums},
    PRIMARY KEY (time, policy)
) WITHOUT ROWID;
""".format(sums=", ".join(f"{name} NUMERIC NOT NULL" for name in SUMS))
# It is no new format: a file may lack it, and a release that does not know it leaves it alone.
SPENDING_TABLE = """
CREATE TABLE IF NOT EXISTS spending (
    time INTEGER NOT NULL, policy INTEGER NOT NULL, peak INTEGER NOT NULL, {sums},
    PRIMARY KEY (time, policy)
) WITHOUT ROWID;
""".format(sums=", ".join(f"{name} REAL NOT NULL" for name in SPENDING_SUMS))
# Nor is this. It is by ID, since such a release may give a policy's number to another.
UNITS_TABLE = """
CREATE TABLE IF NOT EXISTS units (id TEXT PRIMARY KEY, unit TEXT NOT NULL) WITHOUT ROWID;
"""
# The steps are most of the file, and each row's are too short to compress alone. This dictionary
# is a part of the format: with one byte changed, no stored steps could be read.
_PHRASES = (
    b'["pin", "the count is pinned to  until 20 UTC"], ["pause", "scaling is paused by '
    b'["release", "a release reset the count from ["behavior", " was wanted  ago, within the '
    b" window of scale_down, which makes it failed, so the others may grow the target, and not "
    b"shrink it: timed out after has no data, so it votes none and shares no group with it "
    b"by threshold [lower_bound , upper_bound , delta by pass-through votes metric is "
    b"keeps the most, and none objects, so asks for the most, so , which max makes , but max is "
    b'["cooldown", " is wanted, but the cooldown has s left"], ["result", "stay at '
    b'[["status", " desired,  running; min is 1 and max is 10"], ["check", "\\"memory\\" reads '
    b'"], ["check", "\\"cpu\\" reads , and by target-value [target 70] votes down to  votes up to '
    b' (factor is 0.000000)"], ["votes", "check \\" is the only vote, so  is wanted"], '
    b'["cooldown", "it is over"], ["result", "scale down from "scale up from '
)
_RAW = -zlib.MAX_WBITS


class Unusable(PluginError):
    """The file is not ours to change, or cannot be opened."""


def create(db: sqlite3.Connection) -> None:
    stamps = f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT};"
    db.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {_TABLES} {stamps} COMMIT;")


def is_created(db: sqlite3.Connection) -> bool:
    """False for an empty file. Raise Unusable for one that this release cannot read."""
    if db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] == 0:
        return False
    if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise Unusable("it is some other program's database")
    if (version := db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
        raise Unusable(f"it has format {version}, and this release reads {FORMAT}")
    return True


def pack(steps: Iterable[Step]) -> bytes | None:
    if not (pairs := [(step.stage, step.text) for step in steps]):
        return None
    packer = zlib.compressobj(wbits=_RAW, memLevel=4, zdict=_PHRASES)
    return packer.compress(json.dumps(pairs).encode()) + packer.flush()


def unpack(packed: bytes | None) -> tuple[Step, ...]:
    text = zlib.decompressobj(_RAW, _PHRASES).decompress(packed) if packed else "[]"
    return tuple(Step(*pair) for pair in json.loads(text))
