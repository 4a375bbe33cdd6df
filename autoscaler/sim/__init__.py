"""Runs the agent that ships on a mock clock, against a simulated Nomad, sources and clouds.

Imports `agent` and below.
"""
