"""What is worth telling someone who is not reading the log."""

from attrs import frozen

from autoscaler.decide.policy import Policy


@frozen(kw_only=True)
class Notice:
    event: str
    """action, failure, stall or recovery."""
    time: float
    message: str
    reason: str
    policy: Policy | None = None
    before: int | None = None
    count: int | None = None
