"""Views as lines for a terminal. The caller escapes each line as a whole."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import attrs

from autoscaler.api.status.views import (
    AgentView,
    CheckView,
    Detail,
    DrainView,
    Happening,
    NodePlan,
    Pinned,
    Size,
    Summary,
)
from autoscaler.decide.pause import Pause, Pin
from autoscaler.events.decision_log.entries import Entry
from autoscaler.text.amounts import amount
from autoscaler.text.duration import format_duration
from autoscaler.text.escaping import printable
from autoscaler.text.moments import utc_minute
from autoscaler.text.table import aligned

_MARKS = {"error": "!!", "warning": " !", "ok": "  ", "off": "  "}
_HISTORY = 15
_WIDEST = 60
_NARROWEST_REASON = 30


def table(
    agent: AgentView, policies: Sequence[Summary], width: int | None, *, filtered: bool = False
) -> Iterator[str]:
    """With a width, each policy keeps to one line of it."""
    yield from of_the_agent(agent)
    if not policies:
        none = "There are no policies. Give a job a scaling block, or set policy.dir."
        unread = "The agent cannot read the policies, so there may be some."
        yield unread if not agent.has_policies else "No policy matches." if filtered else none
        return
    counts = [_row(each, _counts(each)) for each in policies if not each.size]
    if counts:
        yield from _fitted(
            [("", "POLICY", "ID", "STATE", "RUNNING", "LIMITS", "WHY"), *counts], width
        )
    if len(counts) < len(policies):
        yield from [""] * bool(counts)
        yield from sizes(policies, width)


def sizes(policies: Sequence[Summary], width: int | None) -> Iterator[str]:
    """A table of those that size tasks."""
    rows = [_row(each, _sizes(each.size)) for each in policies if each.size]
    head = "", "TASK SIZE", "ID", "STATE", "RESERVED", "ADVISED", "WHY"
    return _fitted([head, *rows], width)


def _row(policy: Summary, numbers: Sequence[str]) -> Sequence[str]:
    why = policy.note or policy.reason
    return _MARKS[policy.severity], policy.name, policy.id[:8], policy.state, *numbers, why


def _fitted(rows: Sequence[Sequence[str]], width: int | None) -> Iterator[str]:
    for line in aligned(rows, widest=_WIDEST):
        yield line if width is None or len(line) <= width else line[: width - 3] + "..."


def in_depth(agent: AgentView, policy: Detail, width: int | None) -> Iterator[str]:
    yield from of_the_agent(agent)
    running, limits = _counts(policy)
    facts = [
        ("Policy", f"{policy.name} ({policy.id}, from {policy.source})"),
        ("State", f"{policy.state}: {policy.reason}"),
        *([("Target", policy.target)] if policy.target else []),
        *([("Running", f"{running}, within {limits}")] if policy.desired is not None else []),
        *_facts_of(policy.size),
        *(
            [("Cooldown", f"{rough_span(policy.cooldown_left)} left")]
            if policy.cooldown_left
            else []
        ),
        *([("Paused", str(Pause(**attrs.asdict(policy.pause))))] if policy.pause else []),
        *([("Pinned", _pin(policy.pin))] if policy.pin else []),
    ]
    if policy.evaluated_at is not None and policy.interval:
        when = f"{_ago(agent, policy.evaluated_at)}, and every {format_duration(policy.interval)}"
        facts.append(("Evaluated", when + ("; it has stalled" if policy.stalled else "")))
    if shadow := policy.shadow:
        changes = f"agreed with {shadow.agreed} real changes, and differed on {shadow.differed}"
        facts.append(("Shadow", f"would have scaled {shadow.would_scale} times; {changes}"))
    yield from labelled(facts, width)
    yield from reasoning(policy, width)
    troubles = [(_ago(agent, t.since), f"{t.message}: {t.cause}") for t in policy.troubles]
    yield from section("Troubles", troubles, width)
    past = [(_ago(agent, each.time), happening(each)) for each in policy.history[:_HISTORY]]
    yield from section("History", past, width)


def explanation(policy: Detail, width: int | None) -> Iterator[str]:
    facts = [("Policy", policy.name), *([("Target", policy.target)] if policy.target else [])]
    facts += _facts_of(policy.size)
    yield from labelled([*facts, ("Verdict", f"{policy.state}: {policy.reason}")], width)
    yield from reasoning(policy, width)
    others = [t for t in policy.troubles if not any(t.cause in s.text for s in policy.steps)]
    yield from section("Troubles", [("", f"{t.message}: {t.cause}") for t in others], width)


def reasoning(policy: Detail, width: int | None) -> Iterator[str]:
    last_good = "" if policy.target is None else " (its last good version runs)"
    yield from section(f"Errors{last_good}", [("", each) for each in policy.errors], width)
    yield from section("Warnings", [("", each) for each in policy.warnings], width)
    if checks := [
        _check(each, policy.size.unit if policy.size else None) for each in policy.checks
    ]:
        yield from ("", *aligned([("CHECK", "VALUE", "VOTE", "QUERY"), *checks], widest=_WIDEST))
    yield from section("Reasoning", [(step.stage, step.text) for step in policy.steps], width)
    if policy.node_plan:
        yield from _node_plan(policy.node_plan, width)
    drains = [(each.stage, _drain(each)) for each in policy.drains]
    yield from section("Nodes that are leaving", drains, width)


def _drain(drain: DrainView) -> str:
    until = drain.deadline and f"its work is waited for until {utc_minute(drain.deadline)}"
    details = "; ".join(filter(None, (drain.reason, drain.waiting_for, until or "")))
    return ": ".join(filter(None, (f"{drain.node} on {drain.instance}", details)))


def _check(check: CheckView, unit: str | None) -> tuple[str, ...]:
    value = (
        "-" if check.value is None else amount(check.value, unit) if unit else f"{check.value:.6g}"
    )
    vote = check.vote + (f" to {amount(check.count, unit)}" if check.vote in ("up", "down") else "")
    query = f"{check.source}: {check.query}" if check.source else ""
    return check.name, value, vote, check.reason if check.vote == "skipped" else query


def _node_plan(plan: NodePlan, width: int | None) -> Iterator[str]:
    jobs = [
        (
            f"{each.nodes:.2f}",
            f"{each.job}: {each.running} running"
            + f", {each.blocked} blocked" * bool(each.blocked)
            + f" and left out, as {each.left_out}" * bool(each.left_out),
        )
        for each in plan.jobs
    ]
    yield from section(f"Jobs behind nodes_needed = {plan.needed}, in nodes", jobs, width)
    alike: dict[tuple[bool, str], list[str]] = {}
    for each in plan.nodes:
        alike.setdefault((each.goes, each.reason), []).append(each.node)
    rows = [
        ("would go" if goes else "stays", f"{', '.join(names)}: {reason}")
        for (goes, reason), names in alike.items()
    ]
    yield from section("Nodes", rows, width)


def move_of(entry: Happening | Entry) -> str:
    return f"{entry.before} -> {amount(entry.count, entry.unit)}"


def verb_of(entry: Happening | Entry) -> str:
    """For a write, made or not."""
    if entry.unit and entry.kind == "scaled":
        return "undid a resize" if entry.state == "undone" else "resized"
    return (
        "would resize"
        if entry.unit and entry.kind == "would-scale"
        else entry.kind.replace("-", " ")
    )


def happening(entry: Happening) -> str:
    move = move_of(entry)
    if entry.kind == "held":
        return f"{entry.state}: {entry.reason}"
    if entry.kind != "observed":
        return f"{verb_of(entry)} {move}: {entry.reason}"
    if entry.wanted is None:
        return f"went {move}: {entry.reason}"
    ours = "the same" if entry.wanted == entry.count else entry.wanted
    return f"went {move}; this agent would have chosen {ours}: {entry.reason}"


def of_the_agent(agent: AgentView) -> Iterator[str]:
    notes = {
        "shadow": ["This agent is a shadow: it evaluates, and changes nothing."],
        "standby": [f"This agent is a standby: {agent.standby_reason or 'another may lead'}."],
    }.get(agent.role, [])
    if notes := [*notes, *(f"!! {problem}" for problem in agent.problems)]:
        yield from (*notes, "")


def _counts(policy: Summary) -> tuple[str, str]:
    running = "-" if policy.desired is None else f"{policy.running} of {policy.desired}"
    return running, "-" if policy.min is None else f"{policy.min}..{policy.max}"


def _sizes(size: Size) -> list[str]:
    return [
        "-" if each is None else amount(each, size.unit) for each in (size.reserved, size.advised)
    ]


def _facts_of(size: Size | None) -> Iterator[tuple[str, str]]:
    if size is None or size.reserved is None:
        return
    told = partial(amount, unit=size.unit)
    limits = [f"{key} {told(n)}" for key, n in (("min", size.min), ("max", size.max)) if n]
    yield "Reserved", ", ".join([told(size.reserved), *limits])
    if size.peak is not None:
        yield "Use", f"typically {told(size.typical)}, and {told(size.peak)} at its peak"
    if size.advised is not None:
        sure = f", with {size.confidence} confidence" * (size.confidence not in (None, "none"))
        yield "Advised", told(size.advised) + sure
    if size.at_risk:
        yield "At risk", size.reason
    if last := size.last_resize:
        move = f"from {told(last.before)} to {told(last.after)} at {utc_minute(last.time)}"
        yield "Resized", move + f"; {last.failure}" * bool(last.failure)


def _pin(pin: Pinned) -> str:
    return f"from {utc_minute(pin.since)}, {Pin(**attrs.asdict(pin))}"


def rough_span(seconds: float) -> str:
    return format_duration(math.ceil(seconds) if seconds < 3600 else seconds // 60 * 60)


def _ago(agent: AgentView, time: float) -> str:
    return f"{rough_span(max(agent.time - time, 0))} ago"


def section(title: str, rows: Sequence[tuple[str, str]], width: int | None) -> Iterator[str]:
    if rows:
        yield from ("", title, *labelled(((f"  {label}", text) for label, text in rows), width))


def labelled(given: Iterable[tuple[str, str]], width: int | None) -> Iterator[str]:
    rows = list(given)
    indent = max(len(label.rstrip()) for label, _ in rows) + 2
    for label, text in rows:
        room = max(width - indent, _NARROWEST_REASON) if width else 1_000_000
        for line in textwrap.wrap(printable(text), room, break_on_hyphens=False):
            yield label.ljust(indent) + line
            label = ""
