"""What a built-in driver declares about itself, and what it is given when it is built.

Imports `decide` and below. `plugins/registry.py` lists the drivers.
"""
