"""The rules of scaling: strategies, votes, behavior, cooldowns and schedules.

Imports only `text` and `sdk`. It is pure: no clock, no I/O and no log.
"""
