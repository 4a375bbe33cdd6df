"""Searches for the settings of a policy that cost least on a scenario.

Imports `sim` and below.
"""
