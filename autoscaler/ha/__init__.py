"""High availability: wins and keeps leases through Nomad's locks.

Imports `runtime` and below.
"""
