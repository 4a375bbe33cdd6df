"""One agent's way through the scale benchmark: start, steady work, being watched, a reload."""

import contextlib
import math
import threading
import time
from collections import defaultdict

import httpx

from tests.bench import fleet
from tests.bench.timing import Lateness, quantile

_START_PATIENCE = 150
# So that steady work has its share of what an agent does only every minute or so.
_STEADY_AFTER = 55
# A large fleet's start leaves a backlog of ticks.
_CATCHING_UP = 3 * fleet.INTERVAL
_SCRAPE, _SCRAPE_EVERY = "/v1/metrics?format=prometheus", 10
# What the dashboard's first page asks for, and how often.
_DASHBOARD, _DASHBOARD_EVERY = "/v1/policies?q=&severity=&offset=0&limit=50", 2
_ASKED_AGAIN_WITHIN = 0.5
MB = 1e6


@contextlib.contextmanager
def repeating(seconds, call):
    done = threading.Event()

    def repeat():
        while True:
            began = time.monotonic()
            with contextlib.suppress(httpx.HTTPError):
                call()
            if done.wait(max(began + seconds - time.monotonic(), 0)):
                return

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Run:
    def __init__(self, rig, load, agent):
        self.rig, self.load, self.agent = rig, load, agent
        self.queries, self.requests = defaultdict(list), []
        """By job, when Prometheus answered its query; and when it answered any request."""
        self.connections, self.scrapes, self.polls = [], [], []

    def measure(self, steady_seconds):
        refusals = self.rig.nomad_counters()["refusals"]
        figures = {"healthy_s": self.agent.wait_until_healthy()}
        with repeating(5, self._sample):
            self._wait_until_all_evaluated()
            self._pass(max(self.agent.started + _STEADY_AFTER - time.time(), _CATCHING_UP))
            before, steady, after = self._counters(), self._pass(steady_seconds), self._counters()
            figures["steady_rss_mb"] = self.agent.rss() / MB
            with self.being_watched():
                watched = self._pass(2 * _SCRAPE_EVERY)
            reloading = time.time()
            figures["reload_s"] = self.reload()
            self._pass(2 * fleet.INTERVAL)
        firsts = [(self.queries[n] or [math.inf])[0] for n in range(self.load.size)]
        figures["all_evaluated_s"] = max(firsts) - self.agent.started
        done = sum(steady[0] <= t < steady[1] for times in self.queries.values() for t in times)
        requests = sum(steady[0] <= each < steady[1] for each in self.requests)
        spent = {key: (after[key] - before[key]) / (done or math.nan) for key in before}
        calm, reactions = self.lateness(steady, steady), self._reactions(steady[0], watched[1])
        reloaded = self.lateness(steady, (reloading, reloading + fleet.INTERVAL))
        cpu = {f"{key}_cpu_ms": spent[key] * 1000 for key in ("agent", "nomad", "prometheus")}
        return (
            figures
            | cpu
            | {
                "done": calm.share_done(),
                "on_time": calm.share_within(1),
                "on_time_watched": self.lateness(steady, watched).share_within(1),
                "late_p50_s": calm.quantile(0.5),
                "late_p99_s": calm.quantile(0.99),
                "reacted": sum(map(math.isfinite, reactions)) / (len(reactions) or math.nan),
                "reaction_p50_s": quantile(reactions, 0.5),
                "reaction_p99_s": quantile(reactions, 0.99),
                "total_cpu_ms": sum(cpu.values()),
                "nomad_requests": spent["requests"],
                "prometheus_requests": requests / (done or math.nan),
                "peak_rss_mb": self.agent.take_peak_rss() / MB,
                "nomad_connections": max(each[0] for each in self.connections),
                "prometheus_connections": max(each[1] for each in self.connections),
                "refusals": self.rig.nomad_counters()["refusals"] - refusals,
                "scrape_s": max(self.scrapes),
                "poll_s": max(self.polls),
                "reload_late_s": reloaded.quantile(1),
            }
        )

    def soak(self, minutes):
        """Yield a row for each minute, in which it is watched throughout and reloaded once."""
        self.agent.wait_until_healthy()
        self._wait_until_all_evaluated()
        self._pass(fleet.INTERVAL)
        calm = self._pass(3 * fleet.INTERVAL)
        counted_to = calm[1] - fleet.INTERVAL
        with repeating(5, self._sample):
            for minute in range(1, minutes + 1):
                cpu = self.agent.cpu()
                # Anew each minute, so that the reload always meets a scrape.
                with self.being_watched():
                    began, reload_seconds = time.time(), self.reload()
                    time.sleep(max(began + 59 - time.time(), 0))
                start, counted_to = counted_to, self._pass(0)[1] - fleet.INTERVAL
                late = self.lateness(calm, (start, counted_to))
                yield {
                    "minute": minute,
                    "peak_rss_mb": self.agent.take_peak_rss() / MB,
                    "share_of_a_core": (self.agent.cpu() - cpu) / (time.time() - began),
                    "done": late.share_done(),
                    "on_time": late.share_within(1),
                    "worst_late_s": late.quantile(1),
                    "reload_s": reload_seconds,
                    "slowest_scrape_s": max(self.scrapes),
                    "slowest_poll_s": max(self.polls),
                    "nomad_connections": max(each[0] for each in self.connections),
                }
                for each in (self.connections, self.scrapes, self.polls, self.requests):
                    each.clear()
                for times in self.queries.values():
                    times[:] = [each for each in times if each < calm[1] or each > began]

    @contextlib.contextmanager
    def being_watched(self):
        with (
            repeating(_SCRAPE_EVERY, lambda: self.scrapes.append(self._time("GET", _SCRAPE))),
            repeating(_DASHBOARD_EVERY, lambda: self.polls.append(self._time("GET", _DASHBOARD))),
        ):
            yield

    def reload(self):
        """Nomad's policies may start again after the answer, which their lateness then shows."""
        return self._time("PUT", "/v1/agent/reload")

    def lateness(self, calm, window):
        # A job that swings is left out: a scale call may bring queries of its own, or skip some.
        still = (number for number in range(self.load.size) if not fleet.swings(number))
        policies = [self.queries[number] for number in still]
        return Lateness.of(policies, fleet.INTERVAL, calm, window)

    def _time(self, method, path):
        """Infinite if it fails, and NaN if the agent has no such route."""
        began = time.time()
        try:
            status = self.agent.http.request(method, path).status_code
        except httpx.HTTPError:
            return math.inf
        return {200: time.time() - began, 404: math.nan}.get(status, math.inf)

    def _sample(self):
        self.rig.nomad_counters()
        self.connections.append(self.agent.connections())

    def _counters(self):
        requests = self.rig.nomad_counters()["requests"]
        return self.rig.cpu() | {"agent": self.agent.cpu(), "requests": requests}

    def _pass(self, seconds):
        began = time.time()
        time.sleep(max(seconds, 0))
        window = began, time.time()
        for query, when in self.rig.queries.take():
            self.requests.append(when)
            for times in map(self.queries.__getitem__, fleet.asked_about(query)):
                if not times or when - times[-1] > _ASKED_AGAIN_WITHIN:
                    times.append(when)
        return window

    def _wait_until_all_evaluated(self):
        while len(self.queries) < self.load.size:
            if self._pass(2)[1] - self.agent.started > _START_PATIENCE:
                return

    def _reactions(self, start, end):
        """The seconds from each change of load to the scale call that it asks for."""
        found = []
        for number, when, wanted in [each for each in self.load.changes if start <= each[1] < end]:
            events = self.rig.scale_events(fleet.name(number))
            delays = [each["Time"] / 1e9 - when for each in events if each["Count"] == wanted]
            found.append(min((d for d in delays if 0 <= d < fleet.SWING_SECONDS), default=math.inf))
        return found
