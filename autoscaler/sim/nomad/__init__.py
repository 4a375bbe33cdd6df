"""A simulated Nomad. tests/contract holds it to the real one.

Imports `sim`'s clock and network, and none of the agent's Nomad client.
"""
