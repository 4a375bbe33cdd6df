"""Lets a test see the calls that the agent makes in a simulation."""

from autoscaler.sim.calls import Watcher, Watchers


def watch_calls(monkeypatch, hook, note):
    """`hook` is "began" or "ended"."""
    watcher, replace = (
        type("Spy", (Watcher,), {hook: lambda self, call: note(call)})(),
        Watchers.replace,
    )
    monkeypatch.setattr(Watchers, "replace", lambda self, others: replace(self, [watcher, *others]))
