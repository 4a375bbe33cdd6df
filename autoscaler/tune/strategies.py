"""The strategies that a replay can drive, and what may be changed in each."""

from collections.abc import Mapping

from attrs import frozen


@frozen(kw_only=True)
class Driven:
    """What the search may change in a strategy."""

    dial: str | None = None
    """The key that trades cost for shortage: the higher it is, the fewer instances."""
    has_step_limits: bool = False


DRIVEN: Mapping[str, Driven] = {
    "fixed-value": Driven(),
    "pass-through": Driven(has_step_limits=True),
    "target-value": Driven(dial="target", has_step_limits=True),
    "threshold": Driven(),
}
