"""The HTTP routes, their server, and the dashboard.

Imports `events` and below, and changes no state.
"""
