class PluginError(Exception):
    """A failure that its message explains to an operator. Keep secrets out of it."""


class Refused(PluginError):
    """A request that certainly had no effect: it was never sent, or it was turned down.

    After any other exception from `Target.scale`, the agent assumes the write may have landed.
    """


class Busy(Refused):
    """Refused for now, as by throttling or a connection that could not be made."""


class NotReady(PluginError):
    """From `Target.status`: it is changing, and has no count to give until it has settled."""


class BadValue(PluginError, TypeError, ValueError):
    """A field of the wrong type, or out of range. It is the fault of whoever gave the value."""


class OverwroteRelease(PluginError):
    """From `Target.scale`: the count was written, and that undid someone else's change."""
