"""Wires everything together: loads a config, runs it, reloads it, and handles signals.

Imports `api` and below.
"""
