"""Structures each entry of a list once for each version, since a large cluster's take seconds."""

import math
from typing import Any, Generic, TypeVar

from attrs import define, field

from autoscaler.nomad import api

T = TypeVar("T")

_KEPT_UNUSED_FOR = 120.0
# More than the index, which a restore from a snapshot can reuse.
_VERSION = ("ModifyIndex", "DesiredStatus", "ClientStatus", "Status", "SchedulingEligibility")


@define
class StubCache(Generic[T]):
    """A cache of listed nodes or allocations, in two halves so that forgetting needs no search."""

    kind: type[T]
    _recent: dict[str, T] = field(factory=dict)
    _older: dict[str, T] = field(factory=dict)
    _next_turnover: float = -math.inf

    def forget_unused(self, now: float) -> None:
        if now >= self._next_turnover:
            self._recent, self._older = {}, self._recent
            self._next_turnover = now + _KEPT_UNUSED_FOR

    def convert(self, stub: Any) -> T:
        if not (isinstance(stub, dict) and isinstance(key := stub.get("ID"), str)):
            return api.structure(stub, self.kind, "list")
        # As text, which the garbage collector need not visit.
        version = str([key, *map(stub.get, _VERSION), stub.get("LastDrain")])
        known = self._recent.get(version) or self._older.get(version)
        if known is None:
            known = api.structure(stub, self.kind, f"entry for {key[:8]}")
        self._recent[version] = known
        return known
