"""The words and figures that the terminal and the web page share."""

from collections.abc import Iterator

from autoscaler.decide.sizing.values import Resource
from autoscaler.rightsize.views import Findings, ResourceLine, TaskLine, Total, Totals
from autoscaler.text.duration import format_duration
from autoscaler.text.moments import utc_minute

NAMES = {Resource.MEMORY: "memory", Resource.CPU: "cpu"}
NOTHING = "There is no job that is not stopped."


def heading(found: Findings) -> str:
    tasks = counted(found.totals.tasks, "task")
    if found.is_a_glance:
        return (
            f"This is only a glance: one reading of Nomad's live stats for {tasks}, so nothing is "
            "advised to shrink. For advice, give -prometheus URL."
        )
    days, rest = divmod(span := found.until - found.since, 86_400)
    period = format_duration(span) if rest else counted(int(days), "day")
    return f"{tasks}, from Prometheus's history of the {period} to {utc_minute(found.until)}."


def summary(totals: Totals) -> Iterator[str]:
    if totals.at_risk:
        verb = "is" if totals.at_risk == 1 else "are"
        yield f"{counted(totals.at_risk, 'task')} {verb} at risk of a memory kill."
    if not totals.to_change:
        yield "No change is advised."
        return
    yield f"{totals.to_change:,} of {counted(totals.tasks, 'task')} should change."
    both = {"MB": totals.memory, "MHz": totals.cpu}
    if freed := [f"{e.freed:,} {unit} ({share(e)})" for unit, e in both.items() if e.freed]:
        yield f"Shrinking frees {' and '.join(freed)}."
    if added := [f"{each.added:,} {unit}" for unit, each in both.items() if each.added]:
        yield f"Growing takes {' and '.join(added)}."
    if (amount := totals.monthly_saving) and amount > 0:
        yield f"That saves {money(amount)} a month, once the cluster has shrunk to match."
    elif amount:
        yield f"That costs {money(-amount)} a month, once the cluster has grown to match."


def cells(line: ResourceLine, resource: Resource) -> list[str]:
    """Reserved, typical, peak, advice, confidence and saving."""
    return [
        amount(line.reserved, line.unit),
        *(figure(each) for each in (line.typical, line.peak)),
        amount(line.advice, line.unit) if line.changes else "keep",
        line.confidence,
        amount(line.saving, resource.unit) if line.saving else "-",
    ]


def why(line: ResourceLine) -> str:
    is_news = line.missing and line.missing not in line.reason
    return f"{line.reason}; {line.missing}" if is_news else line.reason


def risk(task: TaskLine) -> str:
    return f"at risk, {counted(task.kills, 'kill')}" if task.kills else "at risk"


def amount(size: int, unit: str) -> str:
    return counted(size, "core") if unit == "cores" else f"{size:,} {unit}"


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,}"


def money(amount: float | None) -> str:
    return f"{amount:,.2f}" if amount else "-"


def share(total: Total) -> str:
    return f"{total.freed / max(total.reserved, total.freed, 1):.0%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
