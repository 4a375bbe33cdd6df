"""The load on a service, as a pure function of time."""

import bisect
import functools
import math
import random
from collections.abc import Sequence

from attrs import frozen

DAY = 86_400.0


@frozen
class Ramp:
    """A steady move of the load to the level `to`. A step is a ramp over no time."""

    at: float
    over: float
    to: float


@frozen
class Burst:
    """Extra load for a while, which may repeat."""

    at: float
    lasts: float
    add: float
    every: float = math.inf


@frozen
class Trace:
    """A recorded load: values at offsets from its first row."""

    start: float | None
    """The first row's Unix time, if the file has dates."""
    offsets: Sequence[float]
    values: Sequence[float]
    skip: float = 0.0
    """How far into the trace the run starts."""

    @property
    def length(self) -> float:
        """The last row lasts as long as the one before it."""
        return 2 * self.offsets[-1] - self.offsets[-2] - self.skip

    def at(self, time: float) -> float:
        """A value holds until the next, and so across a gap."""
        return self.values[max(bisect.bisect_right(self.offsets, time + self.skip) - 1, 0)]


@frozen(kw_only=True)
class Load:
    """The load on a service: a level and a trace, with a daily swing, bursts and noise."""

    base: float = 0.0
    ramps: Sequence[Ramp] = ()
    """In order of time."""
    trace: Trace | None = None
    trace_scale: float = 1.0
    daily_swing: float = 0.0
    daily_peak: float = 0.0
    """Seconds after midnight UTC."""
    bursts: Sequence[Burst] = ()
    noise: float = 0.0
    noise_every: float = 60.0

    def at(self, time: float, start: float, seed: str) -> float:
        """`time` counts from `start`, which is a Unix time. Before that, it stands still."""
        return self.with_history(max(time, 0.0), start, seed)

    def with_history(self, time: float, start: float, seed: str) -> float:
        """The same, but whatever repeats has done so before the start too."""
        load = self._level(time)
        if self.trace:
            load += self.trace.at(time) * self.trace_scale
        if self.daily_swing:
            load *= 1 + self.daily_swing * math.cos(
                math.tau * (start + time - self.daily_peak) / DAY
            )
        for burst in self.bursts:
            has_begun = time >= burst.at or (time < 0 and burst.every < math.inf)
            if has_begun and (time - burst.at) % burst.every < burst.lasts:
                load += burst.add
        if self.noise:
            load *= 1 + self.noise * _draw(seed, int(time // self.noise_every))
        return max(load, 0.0)

    def _level(self, time: float) -> float:
        level = self.base
        for index, ramp in enumerate(self.ramps, 1):
            if ramp.at > time:
                break
            # A later ramp takes over from wherever this one has got to.
            until = min(time, self.ramps[index].at) if index < len(self.ramps) else time
            done = 1.0 if until - ramp.at >= ramp.over else (until - ramp.at) / ramp.over
            level += (ramp.to - level) * done
        return level


@functools.lru_cache(maxsize=256)
def _draw(seed: str, slot: int) -> float:
    """The same whenever and however often it is asked for."""
    return random.Random(f"{seed}/{slot}").gauss()
