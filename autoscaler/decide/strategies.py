"""The built-in strategies.

A metric describes the instances that run, so a need is reckoned from `running`. A step changes the
desired count, so steps down and step limits are measured from `desired`.
"""

import math
import re
from collections.abc import Mapping
from typing import ClassVar, Protocol, Self

from attrs import frozen

from autoscaler.decide import settings
from autoscaler.decide.adaptive.model import LONGEST_STARTUP, Model
from autoscaler.decide.adaptive.plan import PLAIN_UTILIZATION, instances_for
from autoscaler.decide.adaptive.startup import Startup
from autoscaler.decide.readings import Uses
from autoscaler.decide.settings import BadSetting
from autoscaler.sdk import Config, Direction, Proposal, StrategyInput
from autoscaler.text.duration import format_duration

# Well above the rounding error of a few float operations, and far below any real difference.
_NOISE = 1e-12
_HUGE = 2.0**53
_PLAIN_TOLERANCE = 0.1


class Rule(Protocol):
    """A strategy with its config parsed."""

    KEYS: ClassVar[tuple[str, ...]]
    USES: ClassVar[Uses]

    @classmethod
    def parse(cls, config: Config) -> Self: ...

    def propose(self, given: StrategyInput) -> Proposal: ...


@frozen
class StepLimits:
    up: int | None
    down: int | None

    @classmethod
    def parse(cls, config: Config) -> Self:
        return cls(
            settings.integer(config, "max_scale_up", least=0),
            settings.integer(config, "max_scale_down", least=0),
        )

    def apply(self, given: StrategyInput, wanted: int) -> int:
        if self.down is not None:
            wanted = max(wanted, _step_down(given, self.down))
        if self.up is not None:
            wanted = min(wanted, given.desired + self.up)
        return wanted


@frozen
class TargetValue:
    """`target-value`: keeps a metric for each instance near a target."""

    USES: ClassVar[Uses] = Uses.NEWEST
    KEYS: ClassVar[tuple[str, ...]] = ("target", "threshold", "max_scale_up", "max_scale_down")

    target: float
    threshold: float
    limits: StepLimits

    @classmethod
    def parse(cls, config: Config) -> Self:
        if (target := settings.number(config, "target")) is None:
            raise settings.required("target")
        threshold = settings.number(config, "threshold")
        return cls(target, 0.01 if threshold is None else threshold, StepLimits.parse(config))

    def propose(self, given: StrategyInput) -> Proposal:
        metric, current = given.points[-1].value, given.running
        factor = metric / self.target if self.target else metric
        if factor > 1:
            # Instances that are warming up are about to take their part of the load.
            factor = max(factor * given.warm_share, 1)
        if current == 0:
            wanted = math.ceil(_snap(factor))
        elif abs(factor - 1) > self.threshold + _NOISE:
            wanted = math.ceil(_snap(current * factor))
        else:
            wanted = current
        direction = Direction.between(current, max(wanted, 0))
        if direction is Direction.UP:
            # What is desired and cannot run would otherwise stand in for the growth.
            wanted += given.unusable
        if (self.limits.up if direction is Direction.UP else self.limits.down) == 0:
            direction = Direction.NONE
        return _propose(direction, self.limits.apply(given, wanted), f"factor is {factor:f}")


@frozen
class Threshold:
    """`threshold`: takes a step while enough points are within bounds."""

    USES: ClassVar[Uses] = Uses.EACH
    KEYS: ClassVar[tuple[str, ...]] = (
        "lower_bound",
        "upper_bound",
        "delta",
        "percentage",
        "value",
        "within_bounds_trigger",
    )

    lower: float
    upper: float
    delta: int | None
    percentage: float | None
    value: int | None
    trigger: int

    @classmethod
    def parse(cls, config: Config) -> Self:
        lower = settings.number(config, "lower_bound", infinite=True)
        upper = settings.number(config, "upper_bound", infinite=True)
        if lower is None and upper is None:
            raise settings.required("lower_bound or upper_bound")
        if sum(bool(config.get(key)) for key in ("delta", "percentage", "value")) != 1:
            raise BadSetting("delta, percentage or value", "is required, and only one of them")
        trigger = settings.integer(config, "within_bounds_trigger")
        return cls(
            lower=-math.inf if lower is None else lower,
            upper=math.inf if upper is None else upper,
            delta=settings.integer(config, "delta"),
            percentage=settings.number(config, "percentage"),
            value=settings.integer(config, "value", least=0),
            trigger=5 if trigger is None else trigger,
        )

    def propose(self, given: StrategyInput) -> Proposal:
        within = sum(self.lower <= point.value < self.upper for point in given.points)
        if within < self.trigger:
            why = f"{within} points are within bounds and the trigger is {self.trigger}"
            return _move(given.desired, given.desired, why)
        why = "metric is within bounds"
        if self.value is not None:
            return _move(given.desired, self.value, why)
        if (step := self._step(given.desired)) < 0:
            return _move(given.desired, _step_down(given, -step), why)
        # What is still starting answers this same signal, so it is part of the step. Canaries and
        # instances that are leaving run beyond the desired count, and are not.
        serving = min(given.running, given.desired)
        if (step := self._step(serving)) <= 0:
            return _move(given.desired, given.desired, why)
        return _propose(Direction.UP, serving + step + given.unusable, why)

    def _step(self, count: int) -> int:
        if self.percentage is None:
            return self.delta or 0
        return math.ceil(_snap(count * (100 + self.percentage) / 100)) - count


@frozen
class PassThrough:
    """`pass-through`: takes the metric as the count."""

    USES: ClassVar[Uses] = Uses.NEWEST
    KEYS: ClassVar[tuple[str, ...]] = ("max_scale_up", "max_scale_down")

    limits: StepLimits

    @classmethod
    def parse(cls, config: Config) -> Self:
        return cls(StepLimits.parse(config))

    def propose(self, given: StrategyInput) -> Proposal:
        metric = _snap(given.points[-1].value)
        # 3.6 against a count of 3 is an "up" to 3, which outvotes another check's "down".
        direction = Direction.between(given.desired, max(metric, 0))
        wanted = self.limits.apply(given, math.trunc(metric))
        return _propose(direction, wanted, f"metric is {math.trunc(metric)}")


@frozen
class FixedValue:
    """`fixed-value`: always asks for one count."""

    USES: ClassVar[Uses] = Uses.NONE
    KEYS: ClassVar[tuple[str, ...]] = ("value",)

    value: int

    @classmethod
    def parse(cls, config: Config) -> Self:
        if (value := settings.integer(config, "value")) is None:
            raise settings.required("value")
        return cls(value)

    def propose(self, given: StrategyInput) -> Proposal:
        return _move(given.desired, self.value, f"fixed value is {self.value}")


@frozen
class Adaptive:
    """`adaptive`: forecasts the load, and keeps the headroom that its errors call for."""

    USES: ClassVar[Uses] = Uses.NEWEST
    KEYS: ClassVar[tuple[str, ...]] = ("capacity", "shortage", "startup")

    capacity: float
    shortage: float
    """In percent of the time."""
    startup: float | None

    @classmethod
    def parse(cls, config: Config) -> Self:
        if (capacity := settings.number(config, "capacity")) is None:
            raise settings.required("capacity")
        if capacity <= 0:
            raise BadSetting("capacity", f"must be above 0, not {capacity:g}")
        # A bare 0.05 could mean 5%.
        text = config.get("shortage") or "1%"
        written = re.fullmatch(r"([0-9]+|[0-9]*\.[0-9]+) ?%", text)
        if written is None or not 0.01 <= (shortage := float(written[1])) <= 20:
            raise BadSetting("shortage", f'must be from "0.01%" to "20%", not {text[:40]!r}')
        startup = settings.duration(config, "startup", 0) if config.get("startup") else None
        if startup is not None and not 0 <= startup <= LONGEST_STARTUP:
            raise BadSetting("startup", f"must be from 0s to {format_duration(LONGEST_STARTUP)}")
        return cls(capacity, shortage, startup)

    def new_model(self, interval: float, startup: Startup | None = None) -> Model:
        return Model(self.capacity, self.shortage / 100, startup or Startup(self.startup), interval)

    def propose(self, given: StrategyInput) -> Proposal:
        """With nothing learned, it is a plain target."""
        return self.learn_and_propose(given, self.new_model(0))

    def learn_and_propose(self, given: StrategyInput, model: Model) -> Proposal:
        """The model is changed: it takes in the newest point."""
        time, load = given.points[-1]
        usable = max(given.desired - given.unusable, 0)
        model.startup.observe(time, usable, given.running)
        model.observe(time, load)
        if (count := model.count) is None:
            ideal = model.in_instances(load) / PLAIN_UTILIZATION
            is_near = abs(ideal - usable) <= _PLAIN_TOLERANCE * usable
            count = usable if is_near else instances_for(ideal)
            why = f"load is {load:g}, and it aims at {PLAIN_UTILIZATION:.0%} of capacity"
            why += " until it has seen enough to forecast"
        elif count < min(instances_for(model.in_instances(load)), usable):
            # Someone else has scaled, or the load has risen since the step began.
            count, why = usable, f"load is {load:g}, and its forecast has yet to catch up"
        else:
            spare = count - model.in_instances(model.forecast)
            why = f"load is {load:g} and forecast at {_rounded(model.forecast):g}"
            why += f" in {format_duration(model.ahead)}; {count} keeps a headroom of {spare:.1f}"
            why += f" instances, to be short {self.shortage:g}% of the time"
        return _move(given.desired, count + given.unusable, why)


RULES: Mapping[str, type[Rule]] = {
    "adaptive": Adaptive,
    "fixed-value": FixedValue,
    "pass-through": PassThrough,
    "target-value": TargetValue,
    "threshold": Threshold,
}


def _snap(value: float) -> float:
    """Undo float error around whole numbers: 25 * (14 / 50) is 7, not 7.000000000000001."""
    value = max(-_HUGE, min(value, _HUGE))
    whole = round(value)
    return whole if math.isclose(value, whole, rel_tol=_NOISE) else value


def _rounded(value: float) -> float:
    """To the three digits that a forecast can claim."""
    return float(f"{value:.3g}")


def _step_down(given: StrategyInput, step: int) -> int:
    # A node group keeps as many usable nodes as it aims at, so a dead one would use up the step.
    return given.desired - step - (given.unremovable if step else 0)


def _move(current: int, wanted: int, why: str) -> Proposal:
    return _propose(Direction.between(current, max(wanted, 0)), wanted, why)


def _propose(direction: Direction, count: int, why: str) -> Proposal:
    reason = why if direction is Direction.NONE else f"scaling {direction} because {why}"
    return Proposal(direction=direction, count=max(count, 0), reason=reason)
