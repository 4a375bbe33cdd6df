"""A check's ballot, from the simulated service and with no request in between."""

from attrs import evolve

from autoscaler.decide import freshness, readings, votes
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.readings import NoData, SeriesProgress
from autoscaler.decide.votes import Ballot, Failure, Vote
from autoscaler.sdk import Point, Series, Status, StrategyInput
from autoscaler.sim.service import LiveService
from autoscaler.tune.strategies import DRIVEN, proposer
from autoscaler.tune.subject import QueryAnswer, TunedPolicy

_MEGABYTE = 2**20


class Voter:
    def __init__(
        self, subject: TunedPolicy, policy: Policy, index: int, service: LiveService
    ) -> None:
        self.check: Check = policy.checks[index]
        driver = subject.drivers[self.check.strategy]
        self.driven, self._propose = DRIVEN[driver], proposer(driver, policy, self.check)
        self._policy, self._feed, self._service = policy, subject.feeds[index], service
        self._start = subject.scenario.start
        self._progress: SeriesProgress | None = None
        self._reserved_mb = sum(task["Resources"]["MemoryMB"] for task in subject.group["Tasks"])

    def vote(self, status: Status, time: float, changed: float) -> Ballot:
        """`changed` is when the count last did, in Unix time."""
        check = self.check
        if feed := self._feed:
            if feed.stats:
                series = self._from_stats(feed, time)
            else:
                series = Series(points=self._from_source(feed, time))
            if not (series.points or series.missing) and feed.stats and status.running:
                return Failure(check=check, reason="its allocations give no stats")
            now, points = self._start + time, series.points
            found = readings.read([series], self._progress, now - check.offset, now)
            self._progress = found.progress
            if isinstance(found, NoData):
                return votes.no_data(check, status, found)
            ballot = self._cast(status, series)
            if not isinstance(ballot, Vote) or ballot.count == status.desired:
                return ballot
            fresh = freshness.taken_since(found, changed, check.offset, now)
            if not feed.stats:
                # Prometheus repeats a sample until the next is taken.
                since = changed - check.offset - self._start
                fresh = [p for p in fresh if feed.metric.taken(p.time - self._start) > since]
            stands = bool(fresh) or not self.driven.reads_the_metric
            if self.driven.reads_the_window and 0 < len(fresh) < len(points):
                again = self._cast(status, evolve(series, points=tuple(fresh)))
                stands = isinstance(again, Vote) and again.count == ballot.count
            return ballot if stands else evolve(ballot, stale=True)
        return self._cast(status, None)

    def _cast(self, status: Status, series: Series | None) -> Ballot:
        check = self.check
        given = StrategyInput(
            config=check.strategy_config,
            points=series.points if series else (),
            desired=status.desired,
            running=status.running,
            warm_share=series.warm_share if series else 1.0,
            strategy=check.strategy,
            check=check.name,
            source=check.source,
            query=check.query or "",
            window=check.window,
        )
        return votes.cast(self._policy, check, status, self._propose(given), series)

    def _from_source(self, feed: QueryAnswer, time: float) -> tuple[Point, ...]:
        """A point a second, as the simulated Prometheus gives them."""
        check, start, sample = self.check, self._start, self._service.sample
        first, seconds = round(start + time - check.offset - check.window, 3), round(check.window)
        if not self.driven.reads_the_window:
            newest = sample(feed.metric, first + seconds - start)
            if newest is not None:
                return (Point(first + seconds, newest),)
        found = ((first + n, sample(feed.metric, first + n - start)) for n in range(seconds + 1))
        return tuple(Point(at, value) for at, value in found if value is not None)

    def _from_stats(self, feed: QueryAnswer, time: float) -> Series:
        """One point, with memory rounded as it is on its way through Nomad and nomad-apm."""
        assert feed.stats
        running, value = self._service.running, self._service.sample(feed.metric, time)
        if value is None or not running:
            return Series(points=())
        shares = running if feed.stats.operation == "sum" else 1
        if feed.stats.metric == "memory":
            value = max(round(value / shares), 1) * shares
        elif feed.stats.metric == "memory-allocated":
            used = round(value / shares * (_MEGABYTE / 100 * self._reserved_mb))
            value = used // _MEGABYTE * (100 / self._reserved_mb) * shares
        warmup = self.check.warmup if feed.stats.is_about_cpu else 0
        if (warm := self._service.running_throughout(time - warmup)) == running:
            return Series(points=(Point(self._start + time, value),))
        value *= warm / running if feed.stats.operation == "sum" else 1
        points = (Point(self._start + time, value),) if warm else ()
        return Series(points=points, missing="warming up", warming=True, warm_share=warm / running)
