"""The built-in clouds, a folder each: `settings.py` describes one, and `cloud.py` runs it.

Imports `config` and below. Every command loads each `settings.py`, so those import no SDK.
"""
