"""The HTTP client and its connections. Nothing else uses httpx, but for the simulator's network.

Imports `tasks`, `text` and `sdk`.
"""
