"""A tuning as one web page that needs nothing else."""

from collections.abc import Iterable, Iterator
from html import escape
from importlib import resources

from autoscaler.api import pages
from autoscaler.sim.recorder import CHART_POINTS
from autoscaler.tune import output
from autoscaler.tune.hcl import as_hcl
from autoscaler.tune.knobs import settings_of
from autoscaler.tune.plot import Frame, hours
from autoscaler.tune.replay import Replay, Stretch
from autoscaler.tune.search import Trial
from autoscaler.tune.tuning import Scored, Tuning


def render(tuning: Tuning) -> str:
    own = resources.files("autoscaler.tune")
    style = (own / "report.css").read_text(encoding="utf-8")
    script = (own / "report.js").read_text(encoding="utf-8")
    name = tuning.subject.policy.name
    tone, tag = ("passed", "within budget") if tuning.holds else ("failed", "over budget")
    body = [
        f'<header><h1>{escape(name)} <span class="tag {tone}">{tag}</span></h1>',
        f'<p class="quiet">{escape(output.heading(tuning))}</p>',
        f"<p>{escape(' '.join(output.verdict(tuning)))}</p></header>",
        '<section id="trials"><h2>Cost against shortage</h2>',
        "<noscript>The charts need JavaScript.</noscript></section>",
        '<section><h2>Side by side</h2><div class="pair">',
        *_table(output.settings_table(tuning), "settings"),
        *_table(output.scores_table(tuning), "scores"),
        '</div></section>\n<section id="held-out"><h2>The held-out part</h2></section>',
        *(_to_paste(tuning) if tuning.met else ()),
    ]
    return pages.report(f"{name}: tuning", style, script, body, _data(tuning))


def _to_paste(tuning: Tuning) -> Iterator[str]:
    yield '<section id="paste"><div class="title"><h2>To paste</h2></div>'
    if advice := output.variable_advice(tuning):
        yield f"<p>{escape(advice[0])}</p><ul>"
        yield from (f"<li>{escape(each)}" for each in advice[1:])
        yield "</ul>"
    yield f'<pre tabindex="0">{escape(as_hcl(tuning.subject, tuning.best.policy))}</pre></section>'


def _table(table: output.Table, name: str) -> Iterator[str]:
    yield f'<div class="scroll" tabindex="0"><table class="{name}">'
    for number, row in enumerate(table):
        tag = "td" if number else "th"
        yield "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
    yield "</table></div>"


def _data(tuning: Tuning) -> dict[str, object]:
    frame, name = Frame.of(tuning), output.best_name(tuning)

    def dot(trial: Trial) -> dict[str, object]:
        score, settings = trial.score, settings_of(tuning.subject, trial.policy)
        figures = f"{output.percent(trial.shortage)} short, {hours(score):,.1f} instance-hours"
        lines = (f"{key}: {value}" for key, value in settings.items())
        text = "\n".join([f"{figures}, {score.actions:,} actions", *lines])
        return {"at": frame.place(score), "text": text}

    def dots(trials: Iterable[Trial]) -> list[dict[str, object]]:
        return [dot(each) for each in trials if frame.place(each.score)]

    def trial_of(scored: Scored) -> list[dict[str, object]]:
        return dots(each for each in tuning.trials if each.policy == scored.policy)

    return {
        "budget": tuning.budget / frame.most_short,
        "across": [frame.short_label(quarter / 4) for quarter in range(5)],
        "up": [frame.hours_label(quarter / 4) for quarter in range(5)],
        "groups": [
            {"kind": "trial", "name": "other trials", "dots": dots(tuning.trials)},
            {"kind": "edge", "name": "unbeaten", "dots": dots(tuning.unbeaten)},
            {"kind": "written", "name": "as written", "dots": trial_of(tuning.written)},
            {"kind": "best", "name": name, "dots": trial_of(tuning.best)},
        ],
        "duration": tuning.subject.scenario.duration - tuning.split,
        **_held_out(tuning),
    }


def _held_out(tuning: Tuning) -> dict[str, object]:
    """Both runs, at each moment that was the tightest of its slice for either."""
    runs = {"as written": tuning.written.replay, output.best_name(tuning): tuning.best.replay}
    times = sorted({time for run in runs.values() for time in _tightest(tuning, run)})
    moments = {name: [run.at(time) for time in times] for name, run in runs.items()}
    return {
        "times": [round(time - tuning.split, 1) for time in times],
        "needed": [each.needed for each in moments["as written"]],
        "runs": [
            {"name": name, "running": [each.running for each in found]}
            for name, found in moments.items()
        ],
    }


def _tightest(tuning: Tuning, run: Replay) -> list[float]:
    """For each slice of the held-out part, the moment at which capacity was tightest."""
    start, end = tuning.split, tuning.subject.scenario.duration
    tightest: dict[int, Stretch] = {}
    for each in run.demand.stretches(run.counts, start, end):
        index = int((each.time - start) / (end - start) * CHART_POINTS)
        known = tightest.setdefault(index, each)
        if each.needed - each.running > known.needed - known.running:
            tightest[index] = each
    return [each.time for each in tightest.values()]
