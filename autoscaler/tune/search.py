"""Looks for the cheapest settings within the limits on shortage and actions, one knob at a time.

A knob's new value shifts both cost and shortage, so it is judged with the target moved to give
the same cost as the best so far. Only if it is then less short is its own best target looked for.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

from attrs import define, field, frozen

from autoscaler.decide.policy import Policy
from autoscaler.sim.load import DAY
from autoscaler.sim.score import Score
from autoscaler.tune.knobs import Knob, dialled, put_back

# Targets are tried at whole powers of this, which is also about how exact the result is.
_NOTCH = 1.01
_FURTHEST = 512
_RUNNERS_UP = 8


@frozen
class Trial:
    """One version of the policy, and its score."""

    policy: Policy
    score: Score
    shape: Policy
    """The policy with its targets as written."""
    notch: int

    @property
    def shortage(self) -> float:
        return shortage(self.score)

    @property
    def cost(self) -> float:
        return self.score.instance_seconds


def shortage(score: Score) -> float:
    """Rounded, so that summing seconds cannot tip a score over its budget."""
    return round(score.short / score.seconds, 9)


def actions_a_day(score: Score) -> float:
    """The mean, however long or short the scored time is."""
    return round(score.actions * DAY / score.seconds, 6)


def frontier(trials: Sequence[Trial]) -> list[Trial]:
    """Those that no other beats on both counts, the least short first."""
    found: list[Trial] = []
    for trial in sorted(trials, key=lambda each: (each.shortage, each.cost)):
        if not found or trial.cost < found[-1].cost:
            found.append(trial)
    return found


class _Spent(Exception):
    pass


@define(kw_only=True)
class SettingsSearch:
    """A search for the cheapest settings within a budget of shortage, and perhaps of actions."""

    run: Callable[[Policy], Score]
    knobs: Sequence[Knob]
    dials: Mapping[int, tuple[str, float]]
    budget: float
    most_trials: int
    most_actions: float = math.inf
    """In a day."""
    calm: Callable[[Policy], Sequence[Policy]] = lambda policy: ()
    """Versions of a policy that are likely to keep within `most_actions`."""
    trials: list[Trial] = field(factory=list)

    @property
    def best(self) -> Trial:
        """The cheapest within both limits. Of equals, the first tried.

        Failing that, the one with the fewest actions within the budget, or else the least short.
        """
        return min(self.trials, key=self._rank)

    def explore(self, written: Policy) -> None:
        with contextlib.suppress(_Spent):
            self._try(written, 0)
            # One knob at a time would miss that short cooldowns pay only with small steps down.
            likely = written
            for knob in self.knobs:
                likely = knob.turn(likely, knob.values[0])
            self._fit(likely, 0, stride=32)
            if self._excess(self.best):
                # Early, since trials may be few, and each knob alone may leave too many actions.
                for shape in self.calm(written):
                    self._fit(shape, self.best.notch, stride=16)
            self._fit(written, self.best.notch, stride=16)
            # A costlier way is taken only once the cheaper ones find nothing more.
            ways = (self._turn_knobs, self._scan_targets, self._revisit, self._fit_neighbours)
            level = 0
            while level < len(ways):
                before = self.best
                ways[level]()
                level = level + 1 if self.best is before else 0

    def settle(self, written: Policy) -> Policy:
        """The best, without the changes that gain nothing.

        This runs even when the trials are spent, so a new result takes the place of the best.
        """
        start = best = self.best
        while simpler := self._simpler(best, written):
            best = simpler
        if best not in self.trials:
            self.trials[self.trials.index(start)] = best
        return best.policy

    def _simpler(self, best: Trial, written: Policy) -> Trial | None:
        for policy in put_back(best.policy, written, self.dials):
            if policy != best.policy:
                trial = self._known(policy) or Trial(policy, self.run(policy), policy, 0)
                if self._rank(trial) <= self._rank(best):
                    return trial
        return None

    def _known(self, policy: Policy) -> Trial | None:
        return next((each for each in self.trials if each.policy == policy), None)

    def _turn_knobs(self) -> None:
        for knob in self.knobs:
            for value in knob.values:
                self._challenge(knob.turn(self.best.shape, value))

    def _scan_targets(self) -> None:
        """Shortage rises only roughly with the target. The far ones are for the chart."""
        best = self.best
        for away in (2, 3, 4, 6, 8, -8, 16, -16, 32, -32):
            self._try(best.shape, best.notch + away)

    def _revisit(self) -> None:
        """The runners-up were judged at a target that suited another."""
        best = self.best
        shapes: list[Policy] = []
        for trial in sorted(self.trials, key=self._rank):
            shapes += [trial.shape] * (trial.shape not in shapes)
        for shape, away in itertools.product(shapes[1 : 1 + _RUNNERS_UP], (3, 6)):
            if self._try(shape, best.notch + away).shortage <= self.budget:
                self._fit(shape, best.notch + away, stride=1)

    def _fit_neighbours(self) -> None:
        """One trial at the same cost can mislead, and the more so the shorter the load is."""
        for knob in self.knobs:
            for value in knob.values:
                self._fit(knob.turn(self.best.shape, value), self.best.notch, stride=4)

    def _rank(self, trial: Trial) -> tuple[float, float, float, float, int]:
        over = trial.shortage if trial.shortage > self.budget else 0
        return over, self._excess(trial), round(trial.cost, 3), trial.shortage, trial.score.actions

    def _excess(self, trial: Trial) -> float:
        return max(actions_a_day(trial.score) - self.most_actions, 0)

    def _try(self, shape: Policy, notch: int) -> Trial:
        policy = dialled(shape, self.dials, _NOTCH**notch)
        if known := self._known(policy):
            return known
        if len(self.trials) >= self.most_trials:
            raise _Spent
        self.trials.append(trial := Trial(policy, self.run(policy), shape, notch))
        return trial

    def _challenge(self, shape: Policy) -> None:
        best = self.best
        trial = self._try(shape, best.notch)
        if self._excess(trial) < self._excess(best):
            self._fit(shape, best.notch, stride=4)  # Fewer actions are worth any cost.
            return
        if not self.dials or (trial.cost >= best.cost and trial.shortage >= best.shortage):
            return
        notch = best.notch
        if best.shortage <= self.budget and trial.cost and best.cost:
            # Cost goes nearly as the inverse of the target.
            notch += math.ceil(math.log(trial.cost / best.cost, _NOTCH))
            trial = self._try(shape, notch)
        if trial.shortage <= self.budget:
            self._fit(shape, notch, stride=1)

    def _fit(self, shape: Policy, notch: int, stride: int) -> None:
        """Bracket the highest target that is within the budget, then halve the bracket."""

        def meets(notch: int) -> bool:
            return self._try(shape, notch).shortage <= self.budget

        first = meets(notch)
        if not self.dials:
            return
        way = 1 if first else -1
        while meets(far := notch + way * stride) == first:
            if abs(far) >= _FURTHEST:
                return
            notch, stride = far, 2 * stride
        while abs(far - notch) > 1:
            middle = (notch + far) // 2
            notch, far = (middle, far) if meets(middle) == first else (notch, middle)
