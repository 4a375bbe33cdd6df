from collections.abc import Iterator
from datetime import UTC, datetime
from html import escape
from importlib import resources

from attrs import define, field

from autoscaler.api import pages
from autoscaler.sim.output import clock, describe, score_sections
from autoscaler.sim.run import Outcome
from autoscaler.sim.scenario.model import Scenario
from autoscaler.sim.timeline import TimelineEntry, describe_fault
from autoscaler.text.duration import format_duration

MAX_ENTRIES = 5000

# On a phone, what happened goes below its time and kind, and the page alone scrolls.
_STYLE = """
@media (max-width: 640px) {
  #timeline .scroll { max-height: none; }
  #timeline :is(table, tbody) { display: block; }
  #timeline thead { display: none; }
  #timeline tr { display: flex; flex-wrap: wrap; gap: 2px 10px; padding: 8px 0;
    border-bottom: 1px solid var(--rule); }
  #timeline td { width: auto; padding: 0; border: 0; }
  #timeline td:last-child { flex: 0 0 100%; }
}
"""


@define
class HtmlReport:
    """A run as one web page that needs nothing else."""

    _entries: list[TimelineEntry] = field(factory=list)
    _left_out: int = 0

    def entry(self, entry: TimelineEntry) -> None:
        if len(self._entries) < MAX_ENTRIES:
            self._entries.append(entry)
        else:
            self._left_out += 1

    def render(self, outcome: Outcome) -> str:
        script = (resources.files("autoscaler.sim") / "report.js").read_text(encoding="utf-8")
        body = (*_heading(outcome), *_services(outcome), *self._timeline())
        title = f"{outcome.scenario.name}: simulation"
        return pages.report(title, _STYLE, script, body, self._data(outcome))

    def _data(self, outcome: Outcome) -> list[object]:
        scenario = outcome.scenario
        counts: list[object] = [
            {
                "name": name,
                "duration": scenario.duration,
                "capacity": scenario.services[name].capacity,
                "moments": [[round(m.time, 1), round(m.load, 3), *m[2:]] for m in moments],
                "marks": self._marks(name),
                "bands": _bands(name, scenario),
            }
            for name, moments in outcome.charts.items()
        ]
        return counts + [
            {
                "name": name,
                "duration": scenario.duration,
                "unit": record.resource.unit,
                "moments": [
                    [round(m.time, 1), m.use and round(m.use, 1), *m[2:]] for m in record.chart
                ],
                "marks": self._marks(name),
                "bands": _bands(record.service, scenario),
            }
            for name, record in outcome.sizes.items()
        ]

    def _marks(self, name: str) -> list[object]:
        return [
            {"time": round(each.time, 1), "kind": _mark(each), "text": describe(each)}
            for each in self._entries
            if each.kind in ("event", "violation")
            or (each.scaling and each.scaling.service == name)
            or (each.size and each.size.name == name and each.kind != "advice")
        ]

    def _timeline(self) -> Iterator[str]:
        yield '<section id="timeline"><h2>Timeline</h2><div class="scroll" tabindex="0"><table>'
        yield "<thead><tr><th>Time<th>Kind<th>What happened</thead>"
        for entry in self._entries:
            kind = f'<span class="tag {entry.kind}">{entry.kind}</span>'
            yield f"<tr><td>{clock(entry.time)}<td>{kind}<td>{escape(describe(entry))}"
        yield "</table></div>"
        if not self._entries:
            yield '<p class="quiet">Nothing happened: no action, fault or warning.</p>'
        if self._left_out:
            more = f"{self._left_out:,} later entries are left out here and on the charts"
            yield f'<p class="quiet">{more}. The command\'s own output has them all.</p>'
        yield "</section>"


def _heading(outcome: Outcome) -> Iterator[str]:
    scenario, verdict = outcome.scenario, "passed" if outcome.passed else "failed"
    start = datetime.fromtimestamp(scenario.start, UTC)
    yield f'<header><h1>{escape(scenario.name)} <span class="tag {verdict}">{verdict}</span></h1>'
    span = f"{format_duration(scenario.duration)} from {start:%Y-%m-%d %H:%M} UTC"
    yield f'<p class="quiet">A simulation of {span}, with seed {outcome.seed}.</p>'
    yield '<ul class="checks">'
    for each in outcome.verdicts:
        yield _check(not each.failures, ": ".join([each.name, *each.failures]))
    for entry in outcome.violations:
        yield _check(False, f"invariant {describe(entry)}")
    if not outcome.violations:
        yield _check(True, "every invariant held")
    yield "</ul></header>"


def _check(passed: bool, text: str) -> str:
    tone, tag = ("passed", "ok") if passed else ("failed", "failed")
    return f'<li><span class="tag {tone}">{tag}</span> {escape(text)}'


def _services(outcome: Outcome) -> Iterator[str]:
    for index, (name, rows) in enumerate(score_sections(outcome)):
        yield f'<section><h2>{escape(name)}</h2><dl class="figures">'
        for label, text in rows:
            figure, _, note = escape(text).partition(" ")
            yield f"<div><dt>{label}<dd>{figure} <small>{note}</small></div>"
        yield "</dl>"
        if index < len(outcome.charts) + len(outcome.sizes):
            yield '<div class="charts"><noscript>The charts need JavaScript.</noscript></div>'
        yield "</section>"


def _bands(service: str, scenario: Scenario) -> list[object]:
    return [
        {"from": each.at, "until": min(each.until, scenario.duration), "text": describe_fault(each)}
        for each in scenario.faults
        if each.service in (None, service)
    ]


def _mark(entry: TimelineEntry) -> str:
    if entry.scaling:
        return "up" if entry.scaling.count > entry.scaling.before else "down"
    if entry.size and entry.size.after is not None:
        return "up" if entry.size.after > entry.size.before else "down"
    return "violation" if entry.kind == "kill" else entry.kind
