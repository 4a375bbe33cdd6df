"""Runs nomad-autoscaler's plugin binaries over gRPC.

Imports what `plugins` may. It is imported only if the config names a binary.
"""
