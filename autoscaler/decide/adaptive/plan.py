"""Turns forecasts into a count that is cheap, seldom short and seldom changed.

A count costs itself, plus a price times its chance of being short. Feedback moves the price until
shortage matches the budget. The shortage is that of the plan's own imagined fleet, so the plan
depends on nothing but the load: history can rebuild it, and neither `max` nor a pause winds it up.
"""

import math
from collections import deque

from autoscaler.decide.adaptive.forecast import Forecast
from autoscaler.decide.adaptive.profile import DAY

PLAIN_UTILIZATION = 0.7
# Two days without a shortage divide the price by e, and two days' budget at once multiplies it.
_FEEDBACK_OVER = 2 * DAY
_LEAST_BIAS, _MOST_BIAS = -2.0, 4.0
# An action must have been worth the usual error, in instances, for so many steps.
_ACTION_COST = 4.0
_RIVALS = (-16, -8, -4, -2, -1, 1, 2, 4, 8, 16)
# So that a load without noise still gives shortage a price, and actions a cost.
_LEAST_ERROR = 0.1
# A need of so many times the count, twice in a row, is met whatever the forecast says.
_SURGE = 1.25
# A count is not short of a load that equals it.
_TIE = 0.01


def instances_for(load: float) -> int:
    return math.ceil(round(load, 9))


class CapacityPlan:
    """The count that the forecasts call for, and the price that it puts on a shortage."""

    def __init__(self, budget: float, step: float) -> None:
        self.count = 0
        self._budget, self._gain = budget, min(step / _FEEDBACK_OVER, 0.01) / budget
        self._day, self._steps = max(DAY / step, 1), 0
        self._bias = self._error = self._price = 0.0
        self._running = self._starting_for = self._last_need = 0
        self._regrets = [0.0] * len(_RIVALS)
        self._needs: deque[int] = deque()

    def follow(self, load: float) -> None:
        """Be a plain target for a step."""
        self.count = self._running = instances_for(load / PLAIN_UTILIZATION)

    def advance(self, load: float, forecast: Forecast, usual_error: float, lead: int) -> None:
        """`lead` is the whole steps that an instance takes to start."""
        need, running = instances_for(load), self._running
        self._steps += 1
        error = usual_error * (2 * forecast.level + usual_error)
        self._error += (max(error, _LEAST_ERROR) - self._error) / min(self._steps, self._day)
        # With an exponential tail and no bias, this price makes the chance equal the budget.
        self._price = math.exp(self._bias) * self._error / self._budget
        regret, floor = self._regret(forecast), self._floor(need, lead)
        lasting, self._last_need = min(need, self._last_need), need
        if lasting > _SURGE * self.count + 1:
            floor = max(floor, lasting)
        if self._starting_for:
            # Nomad refuses to scale during a deployment, and a node group waits to settle.
            self._starting_for -= 1
        elif need > _SURGE * self.count + 1 >= lasting:
            # A token step now would block the real one for a start-up. The next sample will tell.
            pass
        elif regret > _ACTION_COST * self._error or self.count < floor:
            count = max(self._cheapest(forecast), floor)
            self._starting_for = lead if count > self.count else 0
            self.count, self._regrets = count, [0.0] * len(_RIVALS)
        if not self._starting_for:
            self._running = self.count
        # A sample stands for the time on both sides of its tick.
        short = ((running < need) + (self._running < need)) / 2
        self._bias += self._gain * (short - self._budget)
        self._bias = max(_LEAST_BIAS, min(self._bias, _MOST_BIAS))

    def _floor(self, need: int, lead: int) -> int:
        """Whatever the forecast, keep what is needed now, and meet a need of two start-ups."""
        self._needs.append(need)
        while len(self._needs) > 2 * (lead + 1):
            self._needs.popleft()
        return max(min(self._needs), min(need, max(self.count, 1)))

    def _regret(self, forecast: Forecast) -> float:
        """The most that any one other count would have saved, over any stretch up to now."""
        count, stride = self.count, max(round(self._error / 2), 1)
        cost, regrets = self._cost(count, forecast), self._regrets
        for index, offset in enumerate(_RIVALS):
            if (rival := count + offset * stride) >= 0:
                regret = regrets[index] + cost - self._cost(rival, forecast)
                regrets[index] = regret if regret > 0 else 0.0
        return max(regrets)

    def _cost(self, count: int, forecast: Forecast) -> float:
        level, spread, tail = forecast
        margin = (math.sqrt(count + _TIE) - level) / spread
        # Below the forecast, depth counts too. Or else giving up would be cheapest.
        return count + self._price * (tail.chance_above(margin) - (margin if margin < 0 else 0))

    def _cheapest(self, forecast: Forecast) -> int:
        level, spread, tail = forecast
        best, least, last = 0, math.inf, -1
        for margin in tail.edges():
            count = math.ceil((level + margin * spread) ** 2 - _TIE)
            if count > least:
                break
            # The next count too, since even the widest margin may be less than one instance.
            for each in (count, count + 1) if count != last else ():
                if (cost := self._cost(each, forecast)) < least:
                    best, least = each, cost
            last = count
        return best
