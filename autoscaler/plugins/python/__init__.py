"""Runs the plugins that installed Python packages provide.

Imports what `plugins` may.
"""
