"""Collects the agent's events, for tests that have no agent around what they test."""

import contextlib

from autoscaler.runtime.events import ConditionCleared, ConditionRaised, subscribed


@contextlib.contextmanager
def capture_events():
    found = []
    with subscribed([found.append]):
        yield found


def news(events):
    """The conditions that people would be told of, and their ends."""
    return [
        each
        for each in events
        if isinstance(each, ConditionCleared)
        or (isinstance(each, ConditionRaised) and not each.is_repeat)
    ]
