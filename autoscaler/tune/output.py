"""A tuning as text and as JSON."""

import math
from collections.abc import Iterator, Sequence

from autoscaler.sim.load import DAY
from autoscaler.sim.score import Score
from autoscaler.text.duration import format_duration
from autoscaler.text.escaping import printable
from autoscaler.text.table import aligned
from autoscaler.tune import plot
from autoscaler.tune.hcl import as_hcl
from autoscaler.tune.knobs import settings_as_json
from autoscaler.tune.search import actions_a_day, shortage
from autoscaler.tune.tuning import Scored, Tuning
from autoscaler.tune.variables import changes_for

Table = Sequence[Sequence[str]]


def as_text(tuning: Tuning, width: int) -> str:
    lines = [
        *(heading(tuning), ""),
        *(*plot.draw(tuning, best_name(tuning), width), ""),
        *(*aligned(settings_table(tuning), numbers_from=3), ""),
        *(*aligned(scores_table(tuning), numbers_from=2), ""),
        *verdict(tuning),
    ]
    if advice := variable_advice(tuning):
        lines += ["", advice[0], *(f"  {each}" for each in advice[1:])]
    text = "".join(f"{printable(line)}\n" for line in lines)
    return f"{text}\n{as_hcl(tuning.subject, tuning.best.policy)}" if tuning.met else text


def as_json(tuning: Tuning) -> dict[str, object]:
    subject, edge = tuning.subject, {id(each) for each in tuning.unbeaten}
    changes = changes_for(subject, tuning.best.policy) if tuning.met else []

    def scored(each: Scored) -> dict[str, object]:
        parts = {"first": each.first, "held_out": each.rest, "whole": each.whole}
        scores = {key: score.as_json() for key, score in parts.items()}
        return {"settings": settings_as_json(subject, each.policy), **scores}

    return {
        "scenario": subject.scenario.name,
        "policy": subject.policy.name,
        "seed": subject.seed,
        "max_under_provisioning_timeshare": tuning.budget,
        "max_actions_per_day": tuning.most_actions,
        "split_seconds": tuning.split,
        "duration_seconds": subject.scenario.duration,
        "met": tuning.met,
        "met_held_out": tuning.holds,
        "trials_exhausted": tuning.trials_exhausted,
        "written": scored(tuning.written),
        "best": scored(tuning.best),
        "hcl": as_hcl(subject, tuning.best.policy) if tuning.met else None,
        "variable_changes": [each.as_json() for each in changes],
        "trials": [
            {
                "settings": settings_as_json(subject, each.policy),
                "first": each.score.as_json(),
                "on_frontier": id(each) in edge,
            }
            for each in tuning.trials
        ],
    }


def best_name(tuning: Tuning) -> str:
    if tuning.met:
        return "tuned"
    return "least short" if tuning.is_too_short(tuning.best.first) else "calmest"


def heading(tuning: Tuning) -> str:
    subject = tuning.subject
    return (
        f'Tried {len(tuning.trials)} versions of policy "{subject.policy.name}" on the first '
        f"{_span(tuning.split)} of {_span(subject.scenario.duration)}, with seed {subject.seed}."
    )


def settings_table(tuning: Tuning) -> Table:
    rows = [(key, old, tuning.best.settings[key]) for key, old in tuning.written.settings.items()]
    return [("Setting", "As written", best_name(tuning).capitalize()), *rows]


def scores_table(tuning: Tuning) -> Table:
    def row(part: str, name: str, score: Score) -> Sequence[str]:
        hours = f"{score.instance_seconds / 3600:,.1f}"
        daily = [_daily(score)] if tuning.most_actions else []
        return part, name, percent(shortage(score)), hours, f"{score.actions:,}", *daily

    written, best, name = tuning.written, tuning.best, best_name(tuning)
    return [
        (
            "Part",
            "Policy",
            "Time short",
            "Instance-hours",
            "Actions",
            *["A day"] * bool(tuning.most_actions),
        ),
        row(f"First {_span(tuning.split)}", "as written", written.first),
        row("", name, best.first),
        row(f"Held-out {_span(best.rest.seconds)}", "as written", written.rest),
        row("", name, best.rest),
    ]


def verdict(tuning: Tuning) -> Iterator[str]:
    best, written = tuning.best, tuning.written
    yield from _on_the_held_out_part(tuning) if tuning.met else _why_nothing_meets(tuning)
    if tuning.met and best.policy == written.policy:
        yield "Nothing cheaper than the policy as written was found."
    elif tuning.met and written.rest.instance_seconds:
        change = best.rest.instance_seconds / written.rest.instance_seconds - 1
        way = "more" if change > 0 else "less"
        yield f"On the held-out part it costs {abs(change):.1%} {way} than the policy as written."
    if tuning.trials_exhausted:
        yield "The search used all its trials; more -trials may find better."


def variable_advice(tuning: Tuning) -> list[str]:
    """A heading, and then a sentence for each setting. Empty if no variable has to change."""
    changes = changes_for(tuning.subject, tuning.best.policy) if tuning.met else []
    heading = "The block has new values in place of some variables. To go on using those:"
    return [heading, *map(str, changes)] if changes else []


def _why_nothing_meets(tuning: Tuning) -> Iterator[str]:
    first, budget = tuning.best.first, _budget(tuning)
    if not tuning.is_too_short(first):
        yield (
            f"Nothing that was tried meets both {budget} and {_limit(tuning)}: "
            f"within the budget, the fewest is {_daily(first)} a day."
        )
        yield "Allow more -max-actions or -shortage, or raise min."
        return
    least = percent(shortage(first))
    yield f"Nothing that was tried meets {budget}: the least short has {least}."
    if tuning.beyond_max > tuning.budget:
        share, most = percent(tuning.beyond_max), tuning.subject.policy.max
        yield f"The load needs more than max, which is {most}, for {share} of the time."
    else:
        yield "Allow more -shortage, raise min or the service's count, or shorten the interval."


def _on_the_held_out_part(tuning: Tuning) -> Iterator[str]:
    rest, budget = tuning.best.rest, _budget(tuning)
    if tuning.holds:
        limits = f"{budget} and {_limit(tuning)}" if tuning.most_actions else budget
        yield f"The tuned policy meets {limits}, on the held-out part too."
    if tuning.is_too_short(rest):
        yield f"The tuned policy MISSES {budget} on the held-out part: {percent(shortage(rest))}."
        yield "For a margin, tune with a lower -shortage, or on more of the load."
    if tuning.is_too_busy(rest):
        yield f"The tuned policy MISSES {_limit(tuning)} on the held-out part: {_daily(rest)}."
        yield "For a margin, tune with a lower -max-actions, or on more of the load."


def _budget(tuning: Tuning) -> str:
    return f"the budget of {100 * tuning.budget:g}%"


def _limit(tuning: Tuning) -> str:
    return f"the limit of {tuning.most_actions:,} action{'s' * (tuning.most_actions != 1)} a day"


def _daily(score: Score) -> str:
    """Rounded up, so that a miss never reads as the limit itself."""
    return f"{math.ceil(round(actions_a_day(score) * 10, 5)) / 10:,.1f}"


def percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 or not share else "<0.01%"


def _span(seconds: float) -> str:
    days, rest = divmod(round(seconds), round(DAY))
    return f"{days}d" * bool(days) + format_duration(rest) * bool(rest or not days)
