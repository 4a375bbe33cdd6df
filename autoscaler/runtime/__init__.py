"""What every controller shares: the supervisor, ticks, leases, writes, pauses and policy state.

Imports `decide`, `tasks`, `text` and `sdk`. It knows no controller and no provider.
"""
