"""Reads scenario files, and the traces, policies and jobspecs that they name.

Imports `config`, the drivers' descriptors, and the simulated Nomad's values.
"""
