"""What each policy is doing and why, as the routes, the commands and the dashboard show it.

Imports `events` and below, and changes no state.
"""
