"""The pauses and pins that the agent knows of. They outlive reloads, and outages of Nomad."""

import hashlib
import re
from collections.abc import Awaitable, Callable
from functools import partial

import trio
from attrs import define, field

from autoscaler.decide.pause import Order, Pause, Pin
from autoscaler.decide.policy import Policy
from autoscaler.runtime.events import OrderChanged, emit
from autoscaler.sdk import Direction, PluginError
from autoscaler.tasks.deadline import Failed, bounded

LONGEST_KEY = 87
"""With the longest prefix and a slash, the 128 characters that Nomad allows a path."""
_UNSAFE, _UNSAFE_OR_SLASH = re.compile(r"[^A-Za-z0-9_/-]+"), re.compile(r"[^A-Za-z0-9_-]+")
_GROWTH_WAITS = 60.0
_ASK_DEADLINE = 5.0
_RESTORE_THE_RIGHT = "its token may read pauses again, or it is restarted to run without them"
_MEND_OR_TURN_OFF = 'Nomad answers, or policy.pause_path = "" turns pausing off'


def pause_key(origin: str, name: str) -> str:
    """Readable, so that an ACL's path can cover one namespace or job. It must never change."""
    unsafe = _UNSAFE if all(name.split("/")) else _UNSAFE_OR_SLASH

    def escape(found: re.Match[str]) -> str:
        return "~" + found[0].encode(errors="surrogatepass").hex("~").upper()

    key = f"{origin}/{unsafe.sub(escape, name) or '~'}"
    if len(key) <= LONGEST_KEY:
        return key
    return f"{key[: LONGEST_KEY - 18]}~~{hashlib.sha256(key.encode()).hexdigest()[:16]}"


class Denied(PluginError):
    """Nomad itself says that the token may not read a pause."""


@define
class Pauses:
    """The agent's copy of the pause variables, and the check of one before a write."""

    by_key: dict[str, Order] = field(factory=dict)
    readable: bool | None = None
    """None until Nomad has said. False if the token has never had the right, so pausing is off."""
    ask: Callable[[str], Awaitable[Order | None]] | None = None
    """Reads one from Nomad. None if the config turns pausing off."""
    path: str = ""
    """That under which the variables are."""
    pins_changed: trio.Event = field(factory=trio.Event)
    _answered: set[str] = field(factory=set)
    """The IDs of the policies whose own pause has been read: a token may cover only some."""
    _first_failure: float | None = None

    def put(self, key: str, order: Order | None) -> None:
        if (before := self.by_key.pop(key, None)) != order:
            emit(OrderChanged(variable=f"{self.path}/{key}", order=order))
        self.by_key |= {key: order} if order else {}
        if before != order and (isinstance(before, Pin) or isinstance(order, Pin)):
            self.pins_changed.set()
            self.pins_changed = trio.Event()

    def stored(self, policy: Policy) -> Order | None:
        """As the watch last saw it, even if it has ended or has yet to begin."""
        return self.by_key.get(pause_key(policy.origin, policy.name)) if self.by_key else None

    def of(self, policy: Policy, now: float) -> Pause | None:
        order = self.stored(policy)
        return order if isinstance(order, Pause) and order.is_active(now) else None

    def pin_of(self, policy: Policy, now: float) -> Pin | None:
        order = None if policy.resource else self.stored(policy)
        return order if isinstance(order, Pin) and order.is_active(now) else None

    def applied_to(self, policy: Policy, now: float) -> Policy:
        return policy.in_force(now, self.pin_of(policy, now))

    async def afresh(
        self, policy: Policy, direction: Direction, now: Callable[[], float]
    ) -> Pause | Failed | None:
        """The pause that holds this change back, or why it must wait until that is known.

        Nomad is asked each time, since a watch that seems to work may be on a dead connection.
        """
        found = await self._read(policy)
        for pause in (found, self.of(policy, now())):
            if isinstance(pause, Pause) and pause.is_active(now()) and pause.holds(direction):
                return pause
        if not isinstance(found, Failed):
            return None
        if direction is Direction.DOWN:
            lifts = _RESTORE_THE_RIGHT if isinstance(found.error, Denied) else _MEND_OR_TURN_OFF
            why = "the agent cannot learn whether the policy is paused"
            return Failed(f"{why}, so it shrinks nothing until {lifts}: {found.reason}")
        # Too little capacity does harm too, so only a new agent waits, and not for long.
        if self.readable is None and policy.id not in self._answered:
            if self._first_failure is None:
                self._first_failure = trio.current_time()
            if trio.current_time() - self._first_failure < _GROWTH_WAITS:
                why = f"the agent has yet to read its pauses, and waits up to {_GROWTH_WAITS:g}s"
                return Failed(f"{why}: {found.reason}")
        return None

    def forget(self, policy_id: str) -> None:
        self._answered.discard(policy_id)

    async def _read(self, policy: Policy) -> Order | Failed | None:
        if self.ask is None:
            return None
        key, known = pause_key(policy.origin, policy.name), self.stored(policy)
        found = await bounded(_ASK_DEADLINE, partial(self.ask, key))
        if not isinstance(found, Failed):
            self._answered.add(policy.id)
            # A pin acts, so it cannot wait for a watch that may be dead. One that the watch has
            # changed meanwhile is at least as new as this answer.
            if Pin in (type(found), type(known)) and self.stored(policy) is known:
                self.put(key, found)
        # A token that has never had the right is how an agent is run without pauses.
        elif isinstance(found.error, Denied) and not (self.readable or policy.id in self._answered):
            return None
        return found
