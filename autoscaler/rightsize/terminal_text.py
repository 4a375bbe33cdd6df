"""The findings as lines for a terminal. The caller escapes each line."""

import textwrap
from collections.abc import Iterator

from autoscaler.api.status.terminal_text import section
from autoscaler.decide.sizing.values import Resource
from autoscaler.rightsize import wording
from autoscaler.rightsize.views import Findings, TaskLine
from autoscaler.text.table import aligned

_HEAD = "TASK", "", "RESERVED", "TYPICAL", "PEAK", "ADVICE", "CONFIDENCE", "SAVING", "A MONTH"
_WIDEST = 48
# With more tasks than this, only those at risk have their reasons told.
_FEW = 5


def table(found: Findings, width: int | None) -> Iterator[str]:
    """The sums come last, where a long table leaves them in sight."""
    if not found.tasks:
        yield from _wrapped([*warnings(found), *[wording.NOTHING] * (not found.gaps)], width)
        return
    rows = [list(_HEAD), *(row for task in found.tasks for row in _rows(task))]
    if found.is_a_glance:
        rows[0][_HEAD.index("PEAK")] = "NOW"
        rows = [[*row[:3], *row[4:6]] for row in rows]
    elif found.totals.monthly_saving is None:
        rows = [row[:-1] for row in rows]
    yield from aligned(rows, numbers_from=2, widest=_WIDEST)
    if more := found.totals.tasks - len(found.tasks):
        yield f"... and {more:,} more"
    yield from section("Why", list(_reasons(found)), width)
    yield ""
    yield from _wrapped([wording.heading(found), " ".join(wording.summary(found.totals))], width)
    yield from _wrapped([*warnings(found), *_next_steps(found)], width)


def warnings(found: Findings) -> list[str]:
    gaps = (f"! {wording.sentence(each)}" for each in found.gaps)
    return [*map(wording.sentence, found.notes), *gaps]


def _rows(task: TaskLine) -> Iterator[list[str]]:
    about = wording.counted(task.allocations, "allocation")
    titles = task.name, f"  ! {wording.risk(task)}; {about}" if task.at_risk else f"  {about}"
    moneys = wording.money(task.monthly_saving), ""
    for title, (resource, line), money in zip(titles, task.resources.items(), moneys, strict=True):
        yield [title, wording.NAMES[resource], *wording.cells(line, resource), money]


def _reasons(found: Findings) -> Iterator[tuple[str, str]]:
    in_full = len(found.tasks) <= _FEW and not found.is_a_glance
    for task in found.tasks:
        for resource, line in task.resources.items():
            if in_full or (task.at_risk and resource is Resource.MEMORY):
                yield f"{task.name} {wording.NAMES[resource]}", wording.why(line)


def _next_steps(found: Findings) -> Iterator[str]:
    if found.totals.to_change:
        yield "-hcl prints the resources blocks to paste, and -report FILE.html draws the charts."
    if len(found.tasks) > _FEW and not found.is_a_glance:
        yield "Name a job to see the reasons for its advice."


def _wrapped(paragraphs: list[str], width: int | None) -> Iterator[str]:
    for each in paragraphs:
        yield from textwrap.wrap(each, width, break_on_hyphens=False) if width else [each]
