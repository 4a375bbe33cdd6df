from datetime import UTC, datetime

from attrs import frozen

from autoscaler.sdk import Direction

WAYS = {"scale-in": Direction.DOWN, "scale-out": Direction.UP}


@frozen(kw_only=True)
class Pause:
    """An operator's order to leave a policy's target alone."""

    since: float | None = None
    until: float | None = None
    only: str | None = None
    """One of WAYS, or None for both."""
    by: str = ""
    reason: str = ""

    def is_active(self, now: float) -> bool:
        return self.until is None or now < self.until

    def holds(self, direction: Direction) -> bool:
        return self.only is None or WAYS[self.only] is direction

    def __str__(self) -> str:
        text = f"{self.only or 'scaling'} is paused"
        if self.by:
            text += f" by {self.by}"
        if self.until is not None:
            text += f" until {datetime.fromtimestamp(self.until, UTC):%Y-%m-%d %H:%M} UTC"
        return f"{text} ({self.reason})" if self.reason else text
