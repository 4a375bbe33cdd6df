"""A run as text or as JSON. Both are written as it goes, so a long run needs no more memory."""

import json
from collections.abc import Callable, Iterator

from attrs import define

from autoscaler.decide.sizing.values import Resource
from autoscaler.sim.cluster_score import ClusterScore
from autoscaler.sim.run import Outcome
from autoscaler.sim.scenario.model import Scenario
from autoscaler.sim.score import Score
from autoscaler.sim.size_score import SizeRecord
from autoscaler.sim.timeline import TimelineEntry
from autoscaler.text.duration import format_duration
from autoscaler.text.escaping import printable

_ALL_POOLS = "All pools"


def clock(seconds: float) -> str:
    days, rest = divmod(int(seconds), 86_400)
    return f"{f'{days}d ' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def describe(entry: TimelineEntry) -> str:
    if scaling := entry.scaling:
        rehearsed = " (dry run)" if scaling.dry_run else ""
        return f"{scaling.service} {scaling.before} -> {scaling.count}{rehearsed}: {entry.text}"
    if size := entry.size:
        change = "" if size.after is None else f" -> {size.after}"
        return f"{size.name} {size.before}{change} {size.unit}: {entry.text}"
    return f"{entry.invariant}: {entry.text}" if entry.invariant else entry.text


def score_sections(outcome: Outcome) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each one's heading and rows: the services and pools, the sizes, and the pools together."""
    cluster = outcome.cluster
    for name, score in outcome.scores.items():
        rows = _score_rows(score)
        if cluster and (bill := cluster.bills.get(name)) and bill.cost is not None:
            rows.append(("cost", f"{bill.cost:.2f} for {bill.machine_hours:.2f} machine-hours"))
        yield name, rows
    for name, record in outcome.sizes.items():
        yield name, list(_size_rows(record))
    if cluster:
        yield _ALL_POOLS, _cluster_rows(cluster)


def _size_rows(record: SizeRecord) -> Iterator[tuple[str, str]]:
    score, last, unit = record.score, record.last, record.resource.unit
    at_first = f", from {record.first}" if record.first != last.reserved else ""
    yield "reserved", f"{last.reserved} {unit}{at_first}"
    if last.advice not in (None, last.reserved):
        yield "advice", f"{last.advice} {unit}"
    yield "slack", f"{score.slack:.1%}"
    yield "time above", format_duration(round(score.above))
    if record.resource is Resource.MEMORY:
        yield "kills", str(score.kills)
    yield "resizes", str(score.resizes) + f" with {score.undone} to undo one" * bool(score.undone)


def _cluster_rows(score: ClusterScore) -> list[tuple[str, str]]:
    waits, cost = score.waits, "unknown as no pool has a price"
    if score.cost is not None:
        without = f" without {', '.join(score.unpriced)} (no price)" if score.unpriced else ""
        cost = f"{score.cost:.2f}{without}"
    never = f", {waits.never_placed} never placed" if waits.never_placed else ""
    return [
        ("cost", cost),
        ("tasks that waited", f"{waits.waited} of {waits.tasks} ({score.waited_share:.1%}){never}"),
        ("mean wait", format_duration(round(score.mean_wait))),
        ("longest wait", format_duration(round(waits.longest))),
        ("service moves", str(score.service_moves)),
        ("batch work killed", str(score.batch_killed)),
    ]


def _score_rows(score: Score) -> list[tuple[str, str]]:
    figures = score.as_json()

    def both(side: str) -> str:
        accuracy, share = (figures[f"{side}_provisioning_{m}"] for m in ("accuracy", "timeshare"))
        return f"{share:.1%} of the time, accuracy {accuracy:.3f}"

    return [
        ("time short", format_duration(round(score.short))),
        ("instance-hours", f"{figures['instance_hours']:.2f}"),
        ("actions", str(score.actions)),
        ("under-provisioned", both("under")),
        ("over-provisioned", both("over")),
        ("jitter", f"{figures['jitter_per_hour']:+.1f} changes an hour"),
    ]


@define
class TextOutput:
    """A writer of a run as lines for a terminal."""

    write: Callable[[str], object]

    def begin(self, scenario: Scenario, seed: int) -> None:
        self.line(f"{scenario.name}: {format_duration(scenario.duration)}, seed {seed}")
        self.line("")

    def entry(self, entry: TimelineEntry) -> None:
        kind = entry.kind.upper() if entry.invariant else entry.kind
        self.line(f"{clock(entry.time)}  {kind:<6}  {describe(entry)}")

    def end(self, outcome: Outcome) -> None:
        for line in _summary(outcome):
            self.line(line)

    def line(self, text: str) -> None:
        self.write(printable(text) + "\n")


@define
class JsonOutput:
    """A writer of a run as one JSON object."""

    write: Callable[[str], object]
    _separator: str = ""

    def begin(self, scenario: Scenario, seed: int) -> None:
        head = {"scenario": scenario.name, "seed": seed}
        head |= {"start": scenario.start, "duration": scenario.duration}
        self.write(json.dumps(head)[:-1] + ', "timeline": [')

    def entry(self, entry: TimelineEntry) -> None:
        self.write(f"{self._separator}\n  {json.dumps(entry_as_json(entry))}")
        self._separator = ","

    def end(self, outcome: Outcome) -> None:
        sizes = {name: record.as_json() for name, record in outcome.sizes.items()}
        rest = {
            "scores": {name: score.as_json() for name, score in outcome.scores.items()},
            **({"sizes": sizes} if sizes else {}),
            **({"cluster": outcome.cluster.as_json()} if outcome.cluster else {}),
            "expectations": [
                {"name": each.name, "passed": not each.failures, "failures": each.failures}
                for each in outcome.verdicts
            ],
            "violations": [entry_as_json(entry) for entry in outcome.violations],
            "passed": outcome.passed,
        }
        self.write(f"\n], {json.dumps(rest)[1:]}\n")


def entry_as_json(entry: TimelineEntry) -> dict[str, object]:
    fields = {"time": round(entry.time, 3), "kind": entry.kind, "text": entry.text}
    if scaling := entry.scaling:
        fields |= {"service": scaling.service, "from": scaling.before, "to": scaling.count}
        fields["dry_run"] = scaling.dry_run
    if size := entry.size:
        fields |= {"size": size.name, "unit": size.unit, "from": size.before}
        fields |= {} if size.after is None else {"to": size.after}
    return fields | ({"invariant": entry.invariant} if entry.invariant else {})


def _summary(outcome: Outcome) -> Iterator[str]:
    for name, rows in score_sections(outcome):
        yield from ("", name)
        yield from (f"  {label:<19}{value}" for label, value in rows)
    yield ""
    for verdict in outcome.verdicts:
        why = f": {'; '.join(verdict.failures)}" if verdict.failures else ""
        yield f"{'FAILED' if verdict.failures else 'ok':<8}{verdict.name}{why}"
    for entry in outcome.violations:
        yield f"{'FAILED':<8}invariant {describe(entry)}"
    if not outcome.violations:
        yield f"{'ok':<8}every invariant held"
