"""The names of the sizing strategies, and their keys."""

from autoscaler.decide import settings
from autoscaler.decide.sizing.values import SizingRule
from autoscaler.sdk import Config

OURS = "app-sizing"
KEYS = {
    OURS: (),
    "app-sizing-percentile": ("percentile",),
    "app-sizing-max": (),
    "app-sizing-avg": (),
}


def rule_of(driver: str, config: Config) -> SizingRule:
    if (percentile := settings.number(config, "percentile")) is None:
        return SizingRule(strategy=driver)
    if not 1 <= percentile <= 100:
        raise settings.BadSetting("percentile", f"must be from 1 to 100, not {percentile:g}")
    return SizingRule(strategy=driver, percentile=percentile)
