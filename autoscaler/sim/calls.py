"""What the world sees of the agent, and the hooks by which checkers watch it."""

from attrs import define, frozen

from autoscaler.sim.wire import Request


@define(eq=False)
class Call:
    """A request, or a call of a plugin that a fault has taken over."""

    kind: str
    """list, policy, status, job, allocations, stats, scale, query, strategy or configure."""
    started: float
    service: str | None = None
    request: Request | None = None
    status: int | None = None
    """None unless the agent got a whole reply."""
    has_data: bool = False


@frozen(kw_only=True)
class Scaling:
    """A scale request of the agent's that Nomad applied."""

    time: float
    service: str
    before: int
    count: int
    reason: str
    dry_run: bool


class Watcher:
    def began(self, call: Call) -> None: ...

    def ended(self, call: Call) -> None:
        """It was answered, it failed, or the agent hung up."""

    def scaled(self, scaling: Scaling) -> None: ...

    def logged(self, line: str) -> None: ...

    def sweep(self) -> None:
        """Called every few seconds, and at the end."""
