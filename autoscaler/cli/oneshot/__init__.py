"""What `explain` and `trace` do: load the agent's config, read once, and write nothing.

Imports `agent` and below.
"""
