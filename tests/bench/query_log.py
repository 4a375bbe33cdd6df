"""Follows the log in which Prometheus writes each query that it answers."""

import json
import re
from datetime import datetime
from pathlib import Path

from attrs import define

_LOGGED = re.compile(rb'"query":"((?:[^"\\]|\\.)*)".*"ts":"([^"]+)"')


@define
class QueryLog:
    """It is never emptied: a line written just then would be lost, and count as a missed tick."""

    path: Path
    _taken: int = 0

    def take(self):
        """What has been answered since the last call, as (query, Unix time)."""
        with self.path.open("rb") as file:
            file.seek(self._taken)
            lines, newline, _ = file.read().rpartition(b"\n")
        self._taken += len(lines) + len(newline)
        return [
            (json.loads(b'"%s"' % query), datetime.fromisoformat(when.decode()).timestamp())
            for query, when in _LOGGED.findall(lines)
        ]
