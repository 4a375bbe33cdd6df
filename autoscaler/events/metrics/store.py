"""Keeps the agent's metrics: running totals, and the values of the last seconds as they came.

Recording only appends. Quantiles and summaries are worked out when someone reads them.
"""

import enum
import itertools
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence

from attrs import define

BUCKET_SECONDS = 10
# The JSON route shows the last finished bucket, which began up to this long ago.
_KEPT_FOR = 2 * BUCKET_SECONDS

Labels = tuple[tuple[str, str], ...]


class MetricKind(enum.Enum):
    """Whether a metric is counted, set or timed."""

    COUNTER = enum.auto()
    GAUGE = enum.auto()
    TIMER = enum.auto()


@define(weakref_slot=False)
class MetricSeries:
    """One metric with one set of labels."""

    kind: MetricKind
    label_names: tuple[str, ...]
    key: tuple[str, ...]
    """Its name, and then its labels' values."""
    value: float = 0.0
    """A gauge's value, or the sum of everything counted or timed."""
    count: int = 0
    _recent: "array[float] | None" = None
    """Times and values by turns, packed since there are several series for each policy."""

    @property
    def name(self) -> str:
        return self.key[0]

    @property
    def labels(self) -> Labels:
        return tuple(zip(self.label_names, self.key[1:], strict=True))

    @property
    def updated(self) -> float:
        """When something was last counted or timed."""
        return self._recent[-2] if self._recent else 0.0

    def add(self, value: float, now: float) -> None:
        recent = self._recent
        if recent is None or now < recent[-2]:  # The wall clock can go back.
            recent = self._recent = array("d")
        recent.append(now)
        recent.append(value)
        old = 0
        while now - recent[old] > _KEPT_FOR:
            old += 2
        del recent[:old]
        self.value += value
        self.count += 1

    def since(self, start: float) -> Sequence[float]:
        recent = self._recent or ()
        index = len(recent)
        while index and recent[index - 2] >= start:
            index -= 2
        return recent[index + 1 :: 2]

    def between(self, start: float, end: float) -> list[float]:
        pairs = iter(self._recent or ())
        return [value for time, value in zip(pairs, pairs, strict=True) if start <= time < end]


class Metrics:
    """Names are without the `nomad-autoscaler.` prefix. Timers are kept in milliseconds."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self.started = now()
        self.queues: Sequence[deque[tuple[MetricSeries, float]]] = ()
        """Each gets everything that is counted or timed."""
        self.derived: Callable[[], Mapping[str, Iterator[MetricSeries]]] = dict
        """By name, the gauges that are made as they are read, and not kept."""
        self._label_names: dict[str, tuple[str, ...]] = {}
        self._by_policy: dict[str, dict[tuple[str, ...], MetricSeries]] = defaultdict(dict)

    def __iter__(self) -> Iterator[MetricSeries]:
        return itertools.chain.from_iterable(self.by_name())

    def by_name(self) -> Iterator[Iterator[MetricSeries]]:
        """Other tasks may run while it is being read."""
        kept: dict[str, list[MetricSeries]] = defaultdict(list)
        for of_a_policy in self._by_policy.values():
            for series in of_a_policy.values():
                kept[series.key[0]].append(series)
        every = {**kept, **self.derived()}
        return (iter(every[name]) for name in sorted(every))

    def of_the_agent(self) -> Iterator[MetricSeries]:
        return iter(list(self._by_policy[""].values()))

    def count(self, name: str, /, **labels: str) -> None:
        self._add(MetricKind.COUNTER, name, labels, 1.0)

    def time(self, name: str, seconds: float, labels: Mapping[str, str], /) -> None:
        self._add(MetricKind.TIMER, name, labels, seconds * 1000)

    def gauge(self, name: str, value: float, /, **labels: str) -> None:
        self._series(MetricKind.GAUGE, name, labels).value = value

    def forget(self, policy_id: str, /) -> None:
        self._by_policy.pop(policy_id, None)

    def _add(self, kind: MetricKind, name: str, labels: Mapping[str, str], value: float) -> None:
        series = self._series(kind, name, labels)
        series.add(value, self.now())
        for queue in self.queues:
            queue.append((series, value))

    def _series(self, kind: MetricKind, name: str, labels: Mapping[str, str]) -> MetricSeries:
        known = self._by_policy[labels.get("policy_id", "")]
        # A name always has the same labels, in the same order.
        key = (name, *labels.values())
        if (series := known.get(key)) is None:
            names = self._label_names.setdefault(name, tuple(labels))
            series = known[key] = MetricSeries(kind, names, key)
        return series
