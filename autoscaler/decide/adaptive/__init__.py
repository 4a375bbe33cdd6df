"""What the `adaptive` strategy learns. Loads are in instances, and time is in whole steps.

Imports what `decide` may.
"""
