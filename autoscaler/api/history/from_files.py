"""One file's part of a history or a report. Every call blocks, and raises Unusable."""

from collections.abc import Sequence
from pathlib import Path

from autoscaler.api.history.views import History, Period
from autoscaler.events.decision_log.entries import Led, Totals
from autoscaler.events.decision_log.reader import KnownPolicy, reading

# A namespace's name can stand for hundreds of policies.
_MOST_IN_DEPTH = 10


def policies(path: Path) -> list[KnownPolicy]:
    with reading(path) as file:
        return file.policies()


def history(path: Path, ids: Sequence[str] | None, period: Period) -> History:
    since, until = period.since, period.until
    few = ids if ids and len(ids) <= _MOST_IN_DEPTH else ()
    with reading(path) as file:
        return History(
            since=since,
            until=until,
            # One more shows whether there are more.
            entries=tuple(file.entries(ids, since, until, period.limit + 1)),
            earlier=tuple(file.latest_before(few, since)),
            hours=tuple(file.hours(few, since, until) if few else ()),
            led=file.led(since, until),
        )


def totals(path: Path, period: Period) -> tuple[Sequence[Totals], Sequence[Led]]:
    with reading(path) as file:
        return file.totals(period.since, period.until), file.led(period.since, period.until)
