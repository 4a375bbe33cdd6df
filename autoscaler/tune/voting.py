"""A check's ballot, from the simulated service and with no request in between."""

from collections.abc import Sequence

from autoscaler.decide import readings, votes
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.readings import SeriesProgress, Uses
from autoscaler.decide.strategies import RULES
from autoscaler.decide.votes import Ballot, Failure
from autoscaler.horizontal.voting import Answer, ballot_of, strategy_input
from autoscaler.sdk import Point, Series, Status
from autoscaler.sim.service import LiveService
from autoscaler.tune.subject import QueryAnswer, TunedPolicy

_MEGABYTE = 2**20


class Voter:
    """One check of a replay. It stands in for the plugins, so none of its calls waits."""

    def __init__(
        self, subject: TunedPolicy, policy: Policy, index: int, service: LiveService
    ) -> None:
        self.check: Check = policy.checks[index]
        driver = subject.drivers[self.check.strategy]
        self._rule = RULES[driver].parse(self.check.strategy_config)
        self._policy, self._feed, self._service = policy, subject.feeds[index], service
        self._start = subject.scenario.start
        self._progress: SeriesProgress | None = None
        self._reserved_mb = sum(task["Resources"]["MemoryMB"] for task in subject.group["Tasks"])

    async def vote(self, in_force: Policy, status: Status, time: float, changed: float) -> Ballot:
        """`changed` is when the count last did, in Unix time."""
        self._policy = in_force  # Its limits cap the vote.
        check, now = self.check, self._start + time
        answer: Answer = None
        if feed := self._feed:
            if feed.stats:
                series = self._from_stats(feed, time)
            else:
                series = Series(points=self._from_source(feed, time))
            if not (series.points or series.missing) and feed.stats and status.running:
                return Failure(check=check, reason="its allocations give no stats")
            answer = readings.read([series], self._progress, now - check.offset, now)
            self._progress = answer.progress
        return await ballot_of(check, self._rule.USES, status, answer, self, changed, now)

    async def run_strategy(self, check: Check, status: Status, series: Series | None) -> Ballot:
        proposal = self._rule.propose(strategy_input(check, status, series))
        return votes.cast(self._policy, check, status, proposal, series)

    async def without_repeats(self, points: Sequence[Point], changed: float) -> Sequence[Point]:
        """Prometheus repeats a sample until the next is taken."""
        if not self._feed or self._feed.stats:
            return points
        taken, since = self._feed.metric.taken, changed - self.check.offset - self._start
        return [each for each in points if taken(each.time - self._start) > since]

    def _from_source(self, feed: QueryAnswer, time: float) -> tuple[Point, ...]:
        """A point a second, as the simulated Prometheus gives them."""
        check, start, sample = self.check, self._start, self._service.sample
        first, seconds = round(start + time - check.offset - check.window, 3), round(check.window)
        if self._rule.USES is not Uses.EACH:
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
