"""Tells when the agent's stated limits on connections excuse a healthy service's lateness."""

import math

import trio
from attrs import define, field

from autoscaler.sim.calls import Call, Watcher

# Stated here and not imported, so that a change to the agent's limits has to be meant.
_SOURCE_CONNECTIONS = 1024
# Of Nomad's 10 for reads, all but the few that reads which hung last time may take.
_READ_CONNECTIONS = 8
_READS = ("policy", "status", "job", "allocations", "nodes")
# A read that is given up sooner, as by a reload, has not shown that it hangs.
_HUNG_AFTER = 1.0


@define
class Crowding(Watcher):
    source: float = -math.inf
    """When the metric sources last had as many queries open as one may be sent."""
    nomad: float = -math.inf
    """When Nomad's connections were last full, in part with reads that had not hung last time.

    The agent cannot tell those from healthy ones. Once each has hung, it can."""
    _queries: int = 0
    _reads: dict[Call, tuple[int, str]] = field(factory=dict)
    """Those that are open, each with its agent and path."""
    _hung: set[tuple[int, str]] = field(factory=set)

    def began(self, call: Call) -> None:
        if call.kind == "query":
            self._queries += 1
        elif call.kind in _READS and call.request:
            self._reads[call] = call.request.sender, call.request.path

    def ended(self, call: Call) -> None:
        if call.kind == "query":
            if self._queries >= _SOURCE_CONNECTIONS:
                self.sweep()
            self._queries -= 1
        elif call in self._reads:
            if lasted := trio.current_time() - call.started:
                self.sweep()
            read = self._reads.pop(call)
            if call.status is not None:
                self._hung.discard(read)
            elif lasted >= _HUNG_AFTER:
                self._hung.add(read)

    def restarted(self, agent: int) -> None:
        self._hung = {read for read in self._hung if read[0] != agent}

    def sweep(self) -> None:
        now = trio.current_time()
        if self._queries >= _SOURCE_CONNECTIONS:
            self.source = now
        if len(self._reads) >= _READ_CONNECTIONS and any(
            call.started < now and read not in self._hung for call, read in self._reads.items()
        ):
            self.nomad = now
