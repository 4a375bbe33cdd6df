"""The decision log: what the agent did and why, for people to read. No decision reads it.

Imports `runtime` and below.
"""
