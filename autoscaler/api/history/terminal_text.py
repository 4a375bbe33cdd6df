"""The history and the report as lines for a terminal. The caller escapes each line."""

from collections.abc import Iterator, Sequence

from autoscaler.api.history.views import Costs, GroupCost, History, Report, Usage
from autoscaler.api.status.terminal_text import labelled, move_of, rough_span, verb_of
from autoscaler.events.decision_log.entries import HOUR, Entry, EntryKind, Totals
from autoscaler.text.amounts import amount
from autoscaler.text.moments import local_second
from autoscaler.text.money import format_money
from autoscaler.text.table import aligned

_WIDEST = 60


def history(found: History, width: int | None, *, brief: bool, at: float | None) -> Iterator[str]:
    """Oldest first, as a log is read."""
    yield from _gaps(found.gaps)
    if found.earlier and not found.more:
        yield "Before this period"
        yield from _entries(found.earlier, width, brief=brief)
        yield ""
    yield f"From {local_second(found.since)} to {local_second(found.until)}"
    if found.more:
        yield f"These are the newest {len(found.entries)}. Raise -limit, or name a shorter period."
    yield from _entries(found.entries, width, brief=brief)
    if not found.entries:
        yield "Nothing is recorded."
    for hour in (each for each in found.hours if at and 0 <= at - each.time < HOUR):
        counts = f"{hour.low} to " * (hour.low != hour.peak) + amount(hour.peak, hour.unit)
        watched = f"was evaluated for {rough_span(hour.seconds)}" + f", at {counts}" * bool(
            hour.seconds
        )
        yield from ("", f"In the hour from {local_second(hour.time)}, {hour.name} {watched}.")


def _entries(entries: Sequence[Entry], width: int | None, *, brief: bool) -> Iterator[str]:
    for entry in reversed(entries):
        source = f" [{entry.agent}]" if entry.agent else " [from Nomad's scaling events]"
        is_own = entry.kind == EntryKind.AGENT
        what = "the agent" if is_own else f"{entry.name or 'the agent'}  {_what(entry)}"
        if brief:
            yield f"{local_second(entry.time)}  {what}: {entry.reason}"
            continue
        yield f"{local_second(entry.time)}  {what}{source}"
        rows = [("why", entry.reason), *((step.stage, step.text) for step in entry.steps)]
        yield from labelled(((f"    {label}", text) for label, text in rows), width)


def _what(entry: Entry) -> str:
    move = move_of(entry)
    if entry.kind == EntryKind.OBSERVED:
        differs = entry.wanted not in (None, entry.count)
        return f"went {move}" + f", where this agent wanted {entry.wanted}" * differs
    if entry.kind == EntryKind.FAILED and entry.state == "unknown":
        return f"sent {move}, and got no answer"
    if entry.kind in (EntryKind.SCALED, EntryKind.WOULD_SCALE, EntryKind.FAILED):
        return f"{verb_of(entry)} {move}"
    if entry.kind == EntryKind.HELD:
        size = amount(entry.count, entry.unit)
        if entry.state == "advised":
            return f"advised {amount(entry.wanted, entry.unit)} in place of {size}"
        return f"{entry.state}" + f" at {size}" * (entry.count is not None)
    return f"{entry.kind} {entry.state or ''}".rstrip()


def report(found: Report) -> Iterator[str]:
    yield from _gaps(found.gaps)
    yield f"From {local_second(found.since)} to {local_second(found.until)}"
    if found.verdict:
        yield f"Shadow: {found.verdict}."
    if not (found.policies or found.sizes):
        yield "Nothing is recorded."
    if found.policies:
        yield from _counts(found)
    if found.sizes:
        yield from _sizes(found)
    if found.costs:
        yield from ("", *_costs(found.costs))


def _counts(found: Report) -> Iterator[str]:
    head = ["POLICY", "WATCHED", "COUNT", "INSTANCE-H", "AT PEAK", "SAVED", "SHORT", "BLOCKED"]
    head += ["FAILING", "ACTIONS", "REVERSALS", "AGREED", "DIFFERED", "MISSED"]
    columns = len(head) - (0 if found.verdict else 3)
    rows = [row[:columns] for row in (head, *map(_row, found.policies))]
    yield from _table(rows, found.matched)


def _sizes(found: Report) -> Iterator[str]:
    head = "TASK SIZE", "WATCHED", "RESERVED", "MEAN", "SHORT", "BLOCKED", "FAILING", "RESIZES"
    rows = [
        (
            *(each.name, rough_span(each.seconds)),
            "-"
            if each.peak is None
            else f"{each.low}.." * (each.low != each.peak) + amount(each.peak, each.unit),
            amount(each.instance_seconds / each.seconds, each.unit) if each.seconds else "-",
            *_troubles(each),
            *map(str, (each.actions - each.reversals, each.reversals)),
        )
        for each in found.sizes
    ]
    yield from _table([(*head, "UNDONE"), *rows], found.sizes_matched)


def _table(rows: Sequence[Sequence[str]], matched: int) -> Iterator[str]:
    yield from ("", *aligned(rows, numbers_from=1, widest=_WIDEST))
    if left := matched - (len(rows) - 1):
        yield f"... and {left} more, which -limit shows"


def _troubles(totals: Totals) -> Iterator[str]:
    times = totals.short_seconds, totals.blocked_seconds, totals.failing_seconds
    return (rough_span(each) if each else "-" for each in times)


def _costs(costs: Costs) -> Iterator[str]:
    head = "NODE GROUP", "MACHINE-H", "PEAK", "PRICE", "COST", "AT PEAK", "SAVED", "UNPRICED"
    rows = [
        (
            *(each.name, f"{each.machine_hours:,.1f}", str(each.peak)),
            "-" if each.price is None else format_money(each.price),
            *_compared(each),
            rough_span(each.unpriced_seconds) if each.unpriced_seconds else "-",
        )
        for each in costs.groups
    ]
    total = "Total", "", "", "", *_compared(costs), ""
    yield from aligned([head, *rows, total], numbers_from=1, widest=_WIDEST)
    yield "Cost counts launched machines, for the time watched. An unfilled order costs nothing."
    if costs.unpriced:
        yield "The total leaves out the unpriced time. Set node_price where it is missing."


def _compared(of: Costs | GroupCost) -> tuple[str, str, str]:
    if of.cost is None or of.fixed_cost is None:
        return "unpriced", "-", "-"
    saved = max(of.fixed_cost - of.cost, 0)
    return format_money(of.cost), format_money(of.fixed_cost), format_money(saved)


def _row(usage: Usage) -> list[str]:
    fixed, used = usage.fixed_instance_hours, usage.instance_hours
    numbers = usage.actions, usage.reversals, usage.agreed, usage.differed, usage.missed
    return [
        usage.name,
        rough_span(usage.seconds),
        "-" if usage.peak is None else f"{usage.low}..{usage.peak}",
        f"{used:,.1f}",
        f"{fixed:,.1f}",
        f"{max(1 - used / fixed, 0):.0%}" if fixed else "-",
        *_troubles(usage),
        *map(str, numbers),
    ]


def _gaps(gaps: Sequence[str]) -> Iterator[str]:
    if gaps:
        yield from (*(f" ! {gap}" for gap in gaps), "")
