"""Watches how the agent shares its connections, and tells when their limits excuse a delay."""

import math
from collections import defaultdict

import trio
from attrs import define, field

from autoscaler.sim.calls import Call, Watcher
from autoscaler.sim.checkers.base import Report

# Stated here and not imported, so that a change to the agent's limits has to be meant.
_SOURCE_CONNECTIONS = 1024
_READ_CONNECTIONS = 10
_FOR_HUNG_READS = 5
_READS = ("policy", "status", "job", "allocations", "nodes")
# A read that is given up sooner, as by a reload, has not shown that it hangs.
_HUNG_AFTER = 0.5


@define
class _Reads:
    """One agent's reads of Nomad."""

    open: dict[Call, bool] = field(factory=dict)
    """For each, whether it hung last time."""
    hung: set[tuple[str | None, str]] = field(factory=set)
    """By service and path."""


@define
class Crowding(Watcher):
    report: Report
    source: float = -math.inf
    """When the metric sources last had as many queries open as one may be sent."""
    nomad: float = -math.inf
    """When Nomad's connections were last full, in part with reads that had not hung last time.

    The agent cannot tell those from healthy ones. Once each has hung, it can."""
    hung_reads: float = -math.inf
    """When reads that hang last had all of their share, so that others of them were not sent."""
    _queries: int = 0
    _agents: dict[int, _Reads] = field(factory=lambda: defaultdict(_Reads))

    def began(self, call: Call) -> None:
        if call.kind == "query":
            self._queries += 1
        elif call.kind in _READS and call.request:
            reads = self._agents[call.request.sender]
            reads.open[call] = (call.service, call.request.path) in reads.hung

    def ended(self, call: Call) -> None:
        if call.kind == "query":
            if self._queries >= _SOURCE_CONNECTIONS:
                self.sweep()
            self._queries -= 1
        elif call.kind in _READS and call.request:
            reads = self._agents[call.request.sender]
            if lasted := trio.current_time() - call.started:
                self.sweep()
            del reads.open[call]
            if not call.abandoned:
                reads.hung.discard((call.service, call.request.path))
            elif lasted >= _HUNG_AFTER:
                reads.hung.add((call.service, call.request.path))

    def restarted(self, agent: int) -> None:
        self._agents[agent].hung.clear()

    def sweep(self) -> None:
        now = trio.current_time()
        if self._queries >= _SOURCE_CONNECTIONS:
            self.source = now
        for reads in self._agents.values():
            held = [hung for call, hung in reads.open.items() if call.started < now]
            if len(held) >= _FOR_HUNG_READS:
                self.hung_reads = now
            # A tick that is always late by as much shows in no gap between ticks. This does.
            if sum(held) >= _READ_CONNECTIONS:
                self.report("isolation", "reads that keep hanging hold every connection for reads")
            elif len(reads.open) >= _READ_CONNECTIONS and not all(held):
                self.nomad = now
