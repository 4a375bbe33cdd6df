"""Whether a node group can be counted on to deliver, so that another is used while it cannot."""

import math

from attrs import define

from autoscaler.text.duration import span

_FIRST_WAIT = 300.0
_LONGEST_WAIT = 1800.0


@define
class Standing:
    """Times are on trio's clock. After a restart, a group that has failed is tried again."""

    ordered: tuple[int, float] = (0, -math.inf)
    """The desired count that our last growth made, and when. A snapshot may be older."""
    _rivalled: float = -math.inf
    _fault: str = ""
    _is_failing: bool = False
    _passed_over_until: float = -math.inf
    _wait: float = _FIRST_WAIT
    _asked_since: float | None = None
    _running: int | None = None
    _late: int = 0

    def trouble(self, now: float) -> str:
        if self._is_failing:
            return self._fault
        if (left := self._passed_over_until - now) > 0:
            return f"{self._fault}, so it is tried again in {span(left)}"
        return ""

    def has_rivals(self, now: float) -> bool:
        """Whether another group could lately run the work that this one could.

        It lasts, since that group's nodes may take the work before our own order is withdrawn.
        """
        return now - self._rivalled < _LONGEST_WAIT

    def note_rivals(self, there_are: bool, now: float) -> None:
        self._rivalled = now if there_are else self._rivalled

    def observe(self, refusal: str, late: int, running: int, now: float) -> None:
        """`refusal` is why the cloud launches nothing, and `late` how many have never joined."""
        self._is_failing = bool(refusal)
        # One that is stuck for good must not keep the group from being tried again.
        if fault := refusal or ("its new instances have not joined Nomad" * (late > self._late)):
            self.fail(fault, now)
        elif self._running is not None and running > self._running and not self.trouble(now):
            self._wait = _FIRST_WAIT
        self._running, self._late = running, late

    def grew(self, desired: int, now: float) -> None:
        self.ordered, self._asked_since = (desired, now), None

    def was_asked(self, *, for_more: bool, patience: float, now: float) -> None:
        """This catches all that keeps a policy from ordering, such as a right that it lacks."""
        if not for_more:
            self._asked_since = None
        elif self._asked_since is None:
            self._asked_since = now
        elif now - self._asked_since > patience:
            self._asked_since = None
            self.fail("its policy did not order the nodes that the plan gave it", now)

    def fail(self, fault: str, now: float) -> None:
        """Pass it over for a time, which doubles with each try that fails."""
        self._fault = fault
        if now >= self._passed_over_until:
            self._passed_over_until = now + self._wait
            self._wait = min(2 * self._wait, _LONGEST_WAIT)
