"""Structures each allocation once for each version, since a large cluster's take seconds."""

import math
from typing import Any

from attrs import define, field

from autoscaler.nomad import api
from autoscaler.nomad.node_api import Placed

_KEPT_UNUSED_FOR = 120.0


@define
class KnownAllocations:
    """In two generations, so that forgetting takes no search."""

    _recent: dict[str, tuple[object, Placed]] = field(factory=dict)
    _older: dict[str, tuple[object, Placed]] = field(factory=dict)
    _next_turnover: float = -math.inf

    def forget_unused(self, now: float) -> None:
        if now >= self._next_turnover:
            self._recent, self._older = {}, self._recent
            self._next_turnover = now + _KEPT_UNUSED_FOR

    def convert(self, stub: Any) -> Placed:
        if not (isinstance(stub, dict) and isinstance(key := stub.get("ID"), str)):
            return api.structure(stub, Placed, "list of allocations")
        # More than the index, which a restore from a snapshot can reuse.
        version = stub.get("ModifyIndex"), stub.get("DesiredStatus"), stub.get("ClientStatus")
        known = self._recent.get(key) or self._older.get(key)
        if known is None or known[0] != version:
            known = version, api.structure(stub, Placed, "list of allocations")
        self._recent[key] = known
        return known[1]
