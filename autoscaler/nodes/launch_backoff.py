"""Follows a group's new instances, so that growth backs off while they keep failing."""

import math
from collections.abc import Collection

from attrs import define, field

from autoscaler.clouds.node_group import COUNTED
from autoscaler.nodes.membership import Membership, OverdueCapacity
from autoscaler.sdk import Stage
from autoscaler.text.duration import span

# One failure is bad luck, and is replaced at once.
_ROUNDS_ALLOWED = 1
_FIRST_WAIT = 300.0
_MOST_DOUBLINGS = 4
_TRIAL_OF_A_REPLACEMENT = 3600.0


@define
class LaunchBackoff:
    """Times are on trio's clock. After a restart, the instances that are there count as proven."""

    watched: set[str] = field(factory=set)
    """Those that we saw arrive, and that have never been a node."""
    failed: set[str] = field(factory=set)
    _known: Collection[str] | None = None
    _on_trial: dict[str, float | None] = field(factory=dict)
    """When each became usable, if it has."""
    _replacements: set[str] = field(factory=set)
    """Those of them that came while the group had dead nodes."""
    _is_trying: bool = False
    """One that came after the last failure has yet to show whether it works."""
    _rounds: int = 0
    _ordered: bool = True
    _failed_at: float = -math.inf
    _wait: float = 0.0
    _probation: float = 0.0
    """How long a new node has to last to show that the trouble is over."""

    def observe(
        self, membership: Membership, overdue: OverdueCapacity, timeout: float, now: float
    ) -> None:
        """A launch has failed if its node has not joined within `timeout`, or dies within it."""
        counted = {each.id: each for each in membership.group.instances if each.stage in COUNTED}
        absent = {each.id for each in membership.absent}
        dead = [member.instance for member in membership.unusable if member.node.down]
        for key, instance in counted.items():
            is_new = self._known is not None and key not in self._known
            if is_new or (self._known is None and key in absent):
                self._on_trial[key] = None
                if dead:
                    self._replacements.add(key)
                if is_new or instance.stage is Stage.ARRIVING:
                    self.watched.add(key)
        self._known = {each.id for each in membership.group.instances}
        self.watched &= absent
        self.failed &= counted.keys()
        self._on_trial = {key: since for key, since in self._on_trial.items() if key in counted}

        self._replacements &= self._on_trial.keys()

        if failing := {each.id for each in (*overdue.failed, *dead)} & self._on_trial.keys():
            self._fail(failing, timeout, now)
        usable = dict.fromkeys(member.instance.id for member in membership.usable)
        for key in usable:
            self.failed.discard(key)
            if key in self._on_trial:
                self._prove(key, timeout, now)
        # Such as one that is outside the node filter: it neither fails nor succeeds.
        for key in {each.instance.id for each in membership.unusable} & self._on_trial.keys():
            if self._on_trial[key] is None:
                del self._on_trial[key]
        self._is_trying = any(
            joined is None or (joined >= self._failed_at and key in usable)
            for key, joined in self._on_trial.items()
        )

    @property
    def trouble(self) -> str:
        why = f"new nodes have failed {self._rounds} times in a row"
        return why if self._rounds > _ROUNDS_ALLOWED else ""

    def order(self) -> None:
        self._ordered = True

    def allowance(self, now: float) -> tuple[float, str]:
        """How many more instances may be ordered, and why no more."""
        if not (why := self.trouble):
            return math.inf, ""
        if now < self._failed_at + self._wait:
            return 0, f"{why}, so the next is ordered {span(self._wait)} after the last failure"
        return int(not self._is_trying), f"{why}, so one is tried at a time"

    def _fail(self, keys: Collection[str], timeout: float, now: float) -> None:
        for key in keys:
            if (joined := self._on_trial.pop(key)) is not None:
                needed = min(2 * (now - joined), self._trial(key, timeout))
                self._probation = max(self._probation, needed)
        self.failed.update(keys)
        # Those that were ordered together fail together, and are one round.
        self._rounds, self._ordered = self._rounds + self._ordered, False
        # The wait has no end while the failed ones pile up, or in time they would fill the group.
        doublings = min(self._rounds - _ROUNDS_ALLOWED - 1, _MOST_DOUBLINGS + len(self.failed), 30)
        self._failed_at, self._wait = now, _FIRST_WAIT * 2.0**doublings

    def _trial(self, key: str, timeout: float) -> float:
        """Dead nodes stay in the group, so replacements that each last a while would fill it."""
        return max(timeout, _TRIAL_OF_A_REPLACEMENT) if key in self._replacements else timeout

    def _prove(self, key: str, timeout: float, now: float) -> None:
        if (joined := self._on_trial[key]) is None:
            joined = self._on_trial[key] = now
        if passed := now - joined >= self._trial(key, timeout):
            del self._on_trial[key]
        # One that joined before the last failure does not show that the trouble is over.
        if joined >= self._failed_at and (passed or now - joined >= self._probation):
            self._rounds, self._ordered = 0, True
            self._probation *= not passed
