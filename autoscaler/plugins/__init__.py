"""Which drivers there are, and the hosts for Go binaries, Python packages and scripts.

Imports `runtime` and below.
"""
