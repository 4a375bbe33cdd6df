"""What is kept of each policy above the generations, so that a reload loses nothing."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Protocol, TypeVar

import trio
from attrs import define, field

from autoscaler.decide.policy import Policy
from autoscaler.runtime.conditions import Conditions
from autoscaler.runtime.pauses import Pauses
from autoscaler.runtime.ticks import Ticks
from autoscaler.runtime.writes import Pace

_SLOW_TURN = 5.0
_STALLED_AFTER = 60.0


class ControllerState(Protocol):
    """What one controller keeps of one policy. Only that controller changes it."""

    def begin_term(self) -> None:
        """Forget what another agent may have outdated while it held the lease."""


S = TypeVar("S", bound=ControllerState)


@define
class PolicyState:
    """One policy's state on one target: what its controllers share, and each one's own."""

    policy: Policy
    target: str
    ticks: Ticks
    shard: int = 0
    term: object = None
    """The lease that it last ran under."""
    term_began: float = 0.0
    waited: float = 0.0
    """For how long it waited to be loaded, until its first term begins."""
    warned_of_overlap: bool = False
    conditions: Conditions = field(factory=Conditions)
    waits: list[tuple[str, float]] = field(factory=list)
    """What it is waiting for, and since when, for the debug dump."""
    pace: Pace = field(factory=Pace)
    last_success: float = 0.0
    """The Unix time of the last evaluation in which nothing failed, or else of the term's start."""
    wanted: int | None = None
    """The count that the latest evaluation asked for."""
    _own: dict[type, Any] = field(factory=dict)

    def of(self, kind: type[S]) -> S:
        """A controller's own state, which is made when it is first asked for."""
        own: S = self._own.get(kind) or self._own.setdefault(kind, kind())
        return own

    @contextlib.contextmanager
    def waiting_for(self, what: str) -> Iterator[None]:
        self.waits.append(wait := (what, trio.current_time()))
        try:
            yield
        finally:
            self.waits.remove(wait)

    def wake(self) -> None:
        """Ask for an extra tick: now, or after the evaluation and the action that are under way.

        The regular ticks keep their phase. Calls that come before the tick begins share it.
        """
        self.ticks.wake()

    def evaluated(self, time: float, wanted: int | None, *, is_clean: bool) -> None:
        self.wanted = wanted
        if is_clean:
            self.last_success = time

    def is_stalled(self, now: float) -> bool:
        return now - self.last_success > max(3 * self.policy.interval, _STALLED_AFTER)

    def begin_term(self, lease: object, now: float, *, shared: bool) -> None:
        """Another agent may have acted since the last, and the target's status will tell."""
        self.term, self.term_began, self.last_success, self.wanted = lease, now, now, None
        policy, waited, self.waited = self.policy, self.waited, 0.0
        self.ticks = Ticks.first(policy.id, policy.interval, now if shared else None, waited)
        for own in self._own.values():
            own.begin_term()


@define
class PolicyStore:
    """The state of every policy, and of the sources that supply them."""

    states: dict[str, PolicyState] = field(factory=dict)
    conditions: Conditions = field(factory=Conditions)
    """Those of the agent as a whole, such as a policy source that cannot be read."""
    readable: dict[str, bool] = field(factory=dict)
    """Whether each policy source that has to be waited for could last be read."""
    pauses: Pauses = field(factory=Pauses)
    confirmers: dict[str, Callable[[str], Awaitable[bool]]] = field(factory=dict)
    """By policy source: asks it, for a policy ID, whether it still has what it last gave us."""
    refused: dict[str, str] = field(factory=dict)
    """By policy ID, why its target would not have it."""
    origins: dict[str, str] = field(factory=dict)
    """By policy ID, the source of each that has a state or was refused."""

    def open(self, policy: Policy, target: str) -> PolicyState:
        """The policy's state, brought up to date with this version of it."""
        state = self.states.get(policy.id)
        if state is None or state.target != target:
            ticks = Ticks.first(policy.id, policy.interval)
            state = self.states[policy.id] = PolicyState(policy, target, ticks)
        state.ticks.resume(policy.id, policy.interval)
        state.policy, self.origins[policy.id] = policy, policy.feed
        state.pace.slow_after = min(_SLOW_TURN, policy.deadline("status"), policy.deadline("scale"))
        self.refused.pop(policy.id, None)
        return state

    def refuse(self, policy: Policy, cause: str) -> None:
        self.refused[policy.id], self.origins[policy.id] = cause, policy.feed

    def forget(self, policy_id: str) -> PolicyState | None:
        self.refused.pop(policy_id, None)
        self.origins.pop(policy_id, None)
        self.pauses.forget(policy_id)
        return self.states.pop(policy_id, None)
