"""The agent's own metrics: kept, served and sent to sinks.

Imports what `events` may.
"""
