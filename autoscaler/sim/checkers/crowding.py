import enum
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import trio
from attrs import define, field

from autoscaler.sim.calls import Call, Watcher
from autoscaler.sim.checkers.base import Report
from autoscaler.sim.scenario.model import Fault

# Stated here and not imported, so that a change to the agent's limits has to be meant.
_SOURCE_CONNECTIONS = 1024
_READ_CONNECTIONS = 10
_FOR_NEW_AND_BAD_READS = 8
_FOR_BAD_READS = 5
_READS = ("policy", "status", "job", "allocations", "nodes", "search", "kills", "index")
# A read that is given up sooner, as by a reload, has not shown that it hangs.
_HUNG_AFTER = 0.5
_VERY_SLOW = 10.0


class _Last(enum.Enum):
    """How a read went last time."""

    GOOD = enum.auto()
    NEW = enum.auto()
    BAD = enum.auto()
    """It hung, or was very slow."""


@define
class _Reads:
    """One agent's reads of Nomad."""

    open: dict[Call, _Last] = field(factory=dict)
    last: dict[tuple[str | None, str], _Last] = field(factory=dict)
    """By service and path."""
    statuses: dict[str, _Last] = field(factory=dict)
    """The same for the status that each tick begins with, by service."""
    no_room: dict[_Last, float] = field(factory=lambda: dict.fromkeys(_Last, -math.inf))
    """When there was last rightly no connection for a read that had gone so."""

    def held_back(self, service: str) -> float:
        return self.no_room[self.statuses.get(service, _Last.NEW)]


@define
class Crowding(Watcher):
    """A watcher of how the agent shares its connections, which knows when limits excuse a delay."""

    faults: Sequence[Fault]
    siblings: Callable[[str], Sequence[str]]
    report: Report
    source: float = -math.inf
    """When the metric sources last had as many queries open as one may be sent."""
    _queries: int = 0
    _agents: dict[int, _Reads] = field(factory=lambda: defaultdict(_Reads))
    _held_back: dict[str, float] = field(factory=dict)
    """As it stood when each service's status was last read."""

    def held_back(self, service: str) -> float:
        """When the limits on reads of Nomad may last have kept its status from being read."""
        latest = self._held_back.get(service, -math.inf)
        for reads in self._agents.values():
            latest = max(latest, reads.held_back(service))
        return latest

    def began(self, call: Call) -> None:
        # A batch takes one connection, which is counted with its first query.
        if call.kind == "query" and not call.place:
            self._queries += 1
        elif call.kind in _READS and call.request:
            reads = self._agents[call.request.sender]
            reads.open[call] = reads.last.get((call.service, call.request.path), _Last.NEW)

    def ended(self, call: Call) -> None:
        if call.kind == "query" and not call.place:
            if self._queries >= _SOURCE_CONNECTIONS:
                self.sweep()
            self._queries -= 1
        elif call.kind in _READS and call.request:
            reads = self._agents[call.request.sender]
            if lasted := trio.current_time() - call.started:
                self.sweep()
            del reads.open[call]
            if call.abandoned and lasted < _HUNG_AFTER:
                return
            went = _Last.BAD if call.abandoned or lasted > _VERY_SLOW else _Last.GOOD
            reads.last[call.service, call.request.path] = went
            if call.kind == "status" and call.service:
                for name in self.siblings(call.service):
                    self._held_back[name], reads.statuses[name] = self.held_back(name), went

    def restarted(self, agent: int) -> None:
        self._agents[agent].last.clear()
        self._agents[agent].statuses.clear()

    def sweep(self) -> None:
        now = trio.current_time()
        if self._queries >= _SOURCE_CONNECTIONS:
            self.source = now
        for reads in self._agents.values():
            if len(reads.open) >= _FOR_BAD_READS:
                self._judge(reads, now)

    def _judge(self, reads: _Reads, now: float) -> None:
        held = [last for call, last in reads.open.items() if call.started < now]
        bad, new = held.count(_Last.BAD), held.count(_Last.NEW)
        # A tick that is always late by as much shows in no gap between ticks. This does.
        if bad >= _READ_CONNECTIONS:
            self.report("isolation", "reads that keep hanging hold every connection for reads")
        elif not self._is_under_a_fault(reads, now):
            return
        elif len(reads.open) >= _READ_CONNECTIONS and bad < len(held):
            # The agent cannot tell these from healthy ones until each has hung.
            reads.no_room = dict.fromkeys(_Last, now)
        elif new and new + bad >= _FOR_NEW_AND_BAD_READS:
            reads.no_room[_Last.NEW] = reads.no_room[_Last.BAD] = now
        elif bad >= _FOR_BAD_READS:
            reads.no_room[_Last.BAD] = now

    def _is_under_a_fault(self, reads: _Reads, now: float) -> bool:
        """A read that hangs as its fault ends keeps its connection until its deadline."""
        times = (now, *(call.started for call in reads.open))
        delaying = (fault for fault in self.faults if fault.delays and fault.on != "metrics")
        return any(fault.at <= time <= fault.until for fault in delaying for time in times)
