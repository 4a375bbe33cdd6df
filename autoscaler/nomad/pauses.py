"""Pauses and pins as Nomad variables: one for each policy, so that Nomad's ACLs decide who may."""

import contextlib
from collections.abc import Mapping
from datetime import UTC, datetime

from attrs import frozen

from autoscaler.decide.pause import WAYS, Order, Pause, Pin
from autoscaler.decide.settings import BadSetting, integer
from autoscaler.net.connection_pools import Budget
from autoscaler.nomad.variables import Variable, VariableClient

FORMAT = "1"
_LATEST = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
_WATCH = Budget("pauses", 1)


def as_items(order: Order, policy_name: str) -> dict[str, str]:
    """A pin is also a pause, to an agent that knows no pins: it never scales against one."""
    times = {"since": order.since, "until": order.until}
    items = {key: _stamp(time) for key, time in times.items() if time is not None}
    items |= {"by": order.by, "reason": order.reason}
    if isinstance(order, Pause):
        items["only"] = order.only or ""
    else:
        limits = {"min": order.min, "max": order.max}
        items |= {key: str(count) for key, count in limits.items() if count is not None}
        items["only"] = (
            "scale-in" if order.max is None else "scale-out" if order.min is None else ""
        )
    return {"format": FORMAT, "policy": policy_name} | {k: v for k, v in items.items() if v}


def from_items(items: Mapping[str, str]) -> Order:
    """What cannot be understood still pauses, since whoever wrote it meant to stop something."""
    with contextlib.suppress(ValueError, BadSetting):
        since, until = (_time(items.get(key)) for key in ("since", "until"))
        low, high = (integer(items, key, least=0) for key in ("min", "max"))
        only = items.get("only") or None
        by, reason = items.get("by", "")[:200], items.get("reason", "")[:500]
        if items.get("format") == FORMAT and only in (None, *WAYS):
            if low is None and high is None:
                return Pause(since=since, until=until, only=only, by=by, reason=reason)
            if since is not None and until is not None and (high is None or (low or 0) <= high):
                return Pin(since=since, until=until, min=low, max=high, by=by, reason=reason)
    return Pause(reason="its variable is in a form that this release cannot read")


@frozen
class PauseStore:
    """The pause variables under one path, by each policy's key."""

    variables: VariableClient
    prefix: str

    def path(self, key: str) -> str:
        return f"{self.prefix}/{key}"

    async def read(self, key: str, budget: Budget = _WATCH) -> Order | None:
        found = await self.variables.read(self.path(key), budget=budget)
        return from_items(found.items) if found else None

    async def listed(self, *, after: int = 0, wait: float = 0) -> tuple[dict[str, Variable], int]:
        """By key. Nomad refuses no token here: it shows it less."""
        found, index = await self.variables.under(
            self.path(""), after=after, wait=wait, budget=_WATCH
        )
        return {each.path.removeprefix(self.path("")): each for each in found}, index

    async def put(self, key: str, order: Order, policy_name: str) -> None:
        await self.variables.put(self.path(key), as_items(order, policy_name))

    async def remove(self, key: str) -> None:
        await self.variables.delete(self.path(key))


def _stamp(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _time(text: str | None) -> float | None:
    if not text:
        return None
    if (time := datetime.fromisoformat(text)).tzinfo is None:
        raise ValueError("it has no time zone")
    # As a float, the last microsecond of the year 9999 rounds up to a date that cannot be written.
    return min(max(time.timestamp(), 0), _LATEST)
