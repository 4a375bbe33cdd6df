"""An operator's orders to a policy: a pause holds its count, and a pin sets it."""

from attrs import frozen

from autoscaler.sdk import Direction
from autoscaler.text.moments import utc_minute

WAYS = {"scale-in": Direction.DOWN, "scale-out": Direction.UP}


@frozen(kw_only=True)
class Pause:
    """An order to leave a policy's target alone."""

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
        return _signed(f"{self.only or 'scaling'} is paused", self)


@frozen(kw_only=True)
class Pin:
    """An order that narrows a policy's limits for a time. Equal limits fix the count."""

    since: float
    until: float
    min: int | None = None
    max: int | None = None
    by: str = ""
    reason: str = ""

    def is_active(self, now: float) -> bool:
        return self.since <= now < self.until

    def beyond(self, low: int, high: int) -> str:
        """Why it does not fit within a policy's own limits, if it does not."""
        for count in (each for each in (self.min, self.max) if each is not None):
            if not low <= count <= high:
                side = f"below its min of {low}" if count < low else f"above its max of {high}"
                return f"{count} is {side}"
        return ""

    def __str__(self) -> str:
        if self.min is None or self.max is None:
            counts = f"at most {self.max}" if self.min is None else f"at least {self.min}"
        else:
            counts = str(self.min) if self.min == self.max else f"between {self.min} and {self.max}"
        return _signed(f"the count is pinned to {counts}", self)


Order = Pause | Pin
"""A policy has at most one, since they share a variable."""


def _signed(text: str, order: Order) -> str:
    if order.by:
        text += f" by {order.by}"
    if order.until is not None:
        text += f" until {utc_minute(order.until)}"
    return f"{text} ({order.reason})" if order.reason else text
