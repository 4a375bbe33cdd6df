"""What the decision log says of the past: `history` and `report`, for routes and commands.

Imports `api.status`, `events` and below.
"""
