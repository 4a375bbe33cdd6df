"""What every controller shares: the supervisor, ticks, leases, writes, pauses, state and events.

Imports `config`, `decide`, `tasks`, `text` and `sdk`. It knows no controller and no provider.
"""
