"""The `exec` source and node group, which run the operator's own programs.

Imports what `plugins` may.
"""
