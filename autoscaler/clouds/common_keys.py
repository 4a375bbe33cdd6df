"""Readers for the kinds of key that several clouds have."""

import re

from autoscaler.decide import settings
from autoscaler.decide.settings import BadSetting
from autoscaler.net.address import Address
from autoscaler.sdk import Config

_ATTEMPTS = 15


def matching(config: Config, key: str, pattern: str, expected: str) -> str:
    """The cause never quotes the value, which may be a secret under the wrong key."""
    text = config.get(key, "")
    if text and not re.fullmatch(pattern, text, re.ASCII):
        raise BadSetting(key, f"must be {expected}")
    return text


def setter(key: str, agent: Config, policy: Config) -> Config:
    return policy if policy.get(key) else agent


def respects_protection(config: Config) -> bool:
    return not config.get("scale_in_protection") or settings.flag(config, "scale_in_protection")


def attempts(config: Config) -> int:
    """The Go agent reads 0 and less as "for ever", and every wait has to end."""
    return max(settings.integer(config, "retry_attempts") or 0, 0) or _ATTEMPTS


def url(config: Config, key: str, default: str) -> str:
    """Without a slash at its end."""
    problem = BadSetting(key, "must be an http:// or https:// URL without a user")
    try:
        address = Address.parse(config.get(key) or default)
    except ValueError:
        raise problem from None
    if address.socket or address.userinfo:
        raise problem
    return address.base
