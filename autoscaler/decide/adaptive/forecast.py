"""Forecasts the load some steps ahead, and how wrong that forecast may be.

It works on the square root of the load, which it calls the level: there the noise of random
arrivals is the same at any load. One regression weighs recent averages and the daily profile to
give the level, so whatever does not help gets no weight. A second gives the size of the error.
"""

import math
from collections import deque
from typing import NamedTuple

from autoscaler.decide.adaptive.estimators import Regression, Tail
from autoscaler.decide.adaptive.profile import DAY, Profile

_SPANS = (3, 10, 30, 120)
_ENOUGH = 120
_LATEST = 3
# Errors of more than so many times the expected size teach the regressions no more than that.
_OUTLIER = 8.0
# A rise of so many usual errors is a surge, and what follows surges is learned apart.
_SURGE = 2.0
_LEAST_SPREAD = 1e-4
_LEAST_SHARE = 0.5


class Forecast(NamedTuple):
    """The expected level of the load some steps ahead, and how wrong that may be."""

    level: float
    spread: float
    """The expected size of the level's error."""
    tail: Tail


class _Pending(NamedTuple):
    due: int
    forecast: Forecast
    base: float
    for_level: tuple[float, ...]
    for_spread: tuple[float, ...]


class Forecaster:
    """A model that learns from each step's load, and forecasts a later step's."""

    def __init__(self, step: float) -> None:
        self._day = max(DAY / step, _ENOUGH)
        self._profile = Profile(step)
        # Until they know better: an average of the last few levels, and the usual error.
        self._level = Regression((0.3, 0.3, 0, 0, 0, 0, 0, 0, 0))
        self._spread = Regression((1, 0, 0, 0, 0, 0, 0))
        self._calm, self._surging = Tail(), Tail()
        self._pending: deque[_Pending] = deque()
        self._seen = self._scored = 0
        self._latest: deque[float] = deque(maxlen=_LATEST)
        self._means = [0.0] * (len(_SPANS) + 1)
        self._profile_means = (0.0, 0.0)
        self._short_swing = self._long_swing = self._recent_error = 0.0
        self.usual_error = 0.0
        """The level's mean error, over about a day."""

    @property
    def has_enough(self) -> bool:
        return self._scored >= _ENOUGH

    def skip(self) -> None:
        """The next step does not follow the last, so what was forecast cannot be scored."""
        self._pending.clear()

    def advance(self, step: int, load: float, ahead: int) -> Forecast:
        level = math.sqrt(load)
        if self._seen:
            # One wild sample must not stay in the averages. A real surge passes in a few steps.
            level = min(level, 2 * max(self._latest[-1], self._means[-1]) + 1)
        while self._pending and self._pending[0].due <= step:
            self._score(self._pending.popleft(), level)
        surge = self._follow(step, level)
        from_profile = self._from_profile(step, ahead)
        _, base, _, _, mean = self._means
        for_level = (
            level - base,
            self._means[0] - base,
            self._means[2] - base,
            self._means[3] - base,
            mean - base,
            surge,
            *from_profile,
        )
        expected = self._plausible(base + self._level.predict(for_level), from_profile[0])
        usual = self.usual_error
        for_spread = (
            usual,
            usual * expected / (mean + _LEAST_SPREAD),
            self._recent_error,
            self._short_swing,
            self._long_swing,
            max(self._means[0] - self._means[2], 0.0),
            surge,
        )
        least = _LEAST_SHARE * max(usual, self._recent_error)
        spread = max(self._spread.predict(for_spread), least, _LEAST_SPREAD)
        forecast = Forecast(expected, spread, self._surging if surge else self._calm)
        self._pending.append(_Pending(step + ahead, forecast, base, for_level, for_spread))
        return forecast

    def _plausible(self, level: float, profile_change: float) -> float:
        """Weights learned in calm say nothing of a huge jump, after which the last level holds."""
        reach = _OUTLIER * self.usual_error
        least = min(self._latest) - reach + min(profile_change, 0.0)
        most = max(self._latest) + reach + max(profile_change, 0.0)
        return max(level, 0.0) if least <= level <= most else self._latest[-1]

    def _score(self, made: _Pending, level: float) -> None:
        self._scored += 1
        error, spread = level - made.forecast.level, made.forecast.spread
        size = abs(error)
        self.usual_error += (size - self.usual_error) / min(self._scored, self._day)
        # The first spreads are guesses, by which any error would be an outlier.
        settled = self._scored > _ENOUGH // 4
        capped = min(size, _OUTLIER * spread) if settled else size
        self._recent_error += (capped - self._recent_error) / min(self._scored, 60)
        self._level.learn(made.for_level, level - made.base, capped / size if size else 1.0)
        if settled:
            self._spread.learn(made.for_spread, capped, self.usual_error / spread)
            made.forecast.tail.learn(error / spread)

    def _follow(self, step: int, level: float) -> float:
        """Update the averages, and return by how much the level surged."""
        rise = level - self._means[0] if self._seen else 0.0
        self._seen += 1
        self._latest.append(level)
        self._short_swing += (abs(rise) - self._short_swing) / 4
        self._long_swing += (abs(rise) - self._long_swing) / 20
        for index, span in enumerate((*_SPANS, self._day)):
            self._means[index] += (level - self._means[index]) / min(self._seen, span)
        self._profile.learn(step, level)
        return max(rise - _SURGE * self.usual_error, 0.0)

    def _from_profile(self, step: int, ahead: int) -> tuple[float, float, float]:
        """Where the profile is going: from its own two averages, and from the load's."""
        now, then = self._profile.at(step), self._profile.at(step + ahead)
        if now is None or then is None:
            self._profile_means = self._means[1], self._means[3]
            return 0.0, 0.0, 0.0
        short, long = self._profile_means
        short, long = short + (now - short) / _SPANS[1], long + (now - long) / _SPANS[3]
        self._profile_means = short, long
        return then - short, then - long, then - self._means[1]
