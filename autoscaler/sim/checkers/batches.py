"""Checks which queries the agent sends together."""

import math
from collections.abc import Hashable

import trio
from attrs import define, field

from autoscaler.sim.calls import Call
from autoscaler.sim.checkers.base import GATHERING, Checker
from autoscaler.sim.sources import SPARSE_STEP
from autoscaler.sim.wire import Request


@define
class FailingQueriesGoAlone(Checker):
    """Checks that a query which failed by itself joins no batch until it has been answered.

    Or else it would cost its neighbours a retry on every tick, which no other checker minds.
    """

    _answered: dict[str, float] = field(factory=dict)
    _failed: dict[Hashable, float] = field(factory=dict)
    """When it was last sent alone in vain."""

    def began(self, call: Call) -> None:
        if call.place is None or not call.request or not self._failed:
            return
        failed = self._failed.get(_key(call.query, call.request), -math.inf)
        # Another policy with the same query may have had an answer, or a seat, by then.
        if self._answered.get(call.query, -math.inf) < failed < call.started - GATHERING - 0.001:
            self.report("isolation", f'a query of "{call.service}" keeps failing in batches')

    def ended(self, call: Call) -> None:
        if call.kind != "query" or not call.request:
            return
        if call.status == 200 and not call.is_partial:
            self._answered[call.query] = trio.current_time()
        # A connection that breaks says nothing about the query.
        elif call.place is None and (call.status or call.abandoned):
            self._failed[_key(call.query, call.request)] = call.started


def _key(query: str, request: Request) -> Hashable:
    """A query may fail over one window and not another. A sparse one is cut to whole steps."""
    window = float(request.form.get("end", 0)) - float(request.form.get("start", 0))
    return request.sender, request.server, query, round(window) // SPARSE_STEP
