"""Node groups: their members, how many nodes the work needs, and the scale-in of every cloud.

Imports `runtime` and below.
"""
