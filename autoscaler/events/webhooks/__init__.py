"""Tells other systems of actions, failures and stalls, without ever holding up scaling.

Imports what `events` may.
"""
