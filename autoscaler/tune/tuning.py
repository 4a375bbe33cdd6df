"""One tuning: search on the first part of a scenario, then score on both."""

import math
from collections.abc import Callable, Mapping, Sequence

from attrs import frozen

from autoscaler.decide.policy import Policy
from autoscaler.decide.readings import Uses
from autoscaler.decide.strategies import RULES
from autoscaler.sim.load import DAY
from autoscaler.sim.score import Score
from autoscaler.text.duration import format_duration
from autoscaler.tune.knobs import calm_versions, dials_of, knobs_of, settings_of
from autoscaler.tune.replay import Replay, SampledLoad, replay
from autoscaler.tune.search import SettingsSearch, Trial, actions_a_day, frontier, shortage
from autoscaler.tune.subject import TunedPolicy, Untunable

# The effort is counted in ticks and not timed, so that every machine finds the same policy.
_TICKS = 1_800_000
_TRIALS = (30, 300)
_FEWEST_TICKS = 10


@frozen
class Scored:
    """A policy with its scores on the searched part, the held-out part and the whole."""

    policy: Policy
    settings: Mapping[str, str]
    replay: Replay
    first: Score
    rest: Score
    whole: Score


@frozen(kw_only=True)
class Tuning:
    """The result of a search."""

    subject: TunedPolicy
    budget: float
    most_actions: int | None
    """In a day."""
    split: float
    trials: Sequence[Trial]
    trials_exhausted: bool
    written: Scored
    best: Scored
    """The nearest miss, if nothing is within the limits."""
    beyond_max: float
    """The share of the first part in which more than max are needed."""

    @property
    def met(self) -> bool:
        return self._is_within_limits(self.best.first)

    @property
    def holds(self) -> bool:
        """Whether the part that the search never saw is within the limits too."""
        return self.met and self._is_within_limits(self.best.rest)

    @property
    def unbeaten(self) -> list[Trial]:
        """A trial with too many actions beats none."""
        return frontier([each for each in self.trials if not self.is_too_busy(each.score)])

    def is_too_short(self, score: Score) -> bool:
        return shortage(score) > self.budget

    def is_too_busy(self, score: Score) -> bool:
        return self.most_actions is not None and actions_a_day(score) > self.most_actions

    def _is_within_limits(self, score: Score) -> bool:
        return not (self.is_too_short(score) or self.is_too_busy(score))


def default_trials(subject: TunedPolicy, split: float) -> int:
    policy = subject.policy
    uses = [(RULES[subject.drivers[check.strategy]].USES, check.window) for check in policy.checks]
    weight = sum(1 + (each is Uses.EACH) * window / 20 for each, window in uses)
    weight += 2 * policy.stabilizes
    ticks = max(split / policy.interval * weight, 1)
    return max(_TRIALS[0], min(int(_TICKS / ticks), _TRIALS[1]))


def tune(
    subject: TunedPolicy,
    *,
    budget: float,
    split: float,
    trials: int,
    most_actions: int | None = None,
    progress: Callable[[int], None] = lambda done: None,
) -> Tuning:
    """`budget` is a share of the time, and `split` the seconds that the search may see."""
    policy, end = subject.policy, subject.scenario.duration
    if min(split, end - split) < (least := _FEWEST_TICKS * policy.interval):
        raise Untunable(
            f"a split at {format_duration(round(split))} of {format_duration(end)} leaves a part "
            f"shorter than {_FEWEST_TICKS} evaluations, which take {format_duration(least)}"
        )
    demand = SampledLoad(subject)
    at_max = demand.steady(policy.max, split)

    def run(candidate: Policy) -> Score:
        progress(len(search.trials))
        return replay(subject, demand, candidate, split).score(0, split)

    def scored(candidate: Policy) -> Scored:
        whole = replay(subject, demand, candidate, end)
        scores = whole.score(0, split), whole.score(split, end), whole.score(0, end)
        return Scored(candidate, settings_of(subject, candidate), whole, *scores)

    typical = sum(each.seconds * min(each.needed, policy.max) for each in at_max) / split
    pace = DAY / most_actions if most_actions else None
    search = SettingsSearch(
        run=run,
        knobs=knobs_of(subject, typical, pace),
        dials=dials_of(subject),
        budget=budget,
        most_trials=trials,
        most_actions=most_actions or math.inf,
        calm=lambda shape: calm_versions(subject, pace, shape) if pace else (),
    )
    search.explore(policy)
    best = search.settle(policy)
    return Tuning(
        subject=subject,
        budget=budget,
        most_actions=most_actions,
        split=split,
        trials=search.trials,
        trials_exhausted=len(search.trials) >= trials,
        written=scored(policy),
        best=scored(best),
        beyond_max=sum(each.seconds for each in at_max if each.needed > policy.max) / split,
    )
