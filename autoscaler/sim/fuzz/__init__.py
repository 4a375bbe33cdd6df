"""Writes scenarios from a seed, with one module for each mode of `simulate -fuzz`.

Imports the rest of `sim`.
"""
