from collections.abc import Mapping

from attrs import field, frozen

from autoscaler.config.origins import Binary
from autoscaler.sdk import Config


@frozen(kw_only=True)
class Spec:
    """A plugin block. A reload keeps the process for as long as this stays equal."""

    kind: str
    name: str
    driver: str
    binary: Binary
    args: tuple[str, ...] = field(repr=False)
    config: Config = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
