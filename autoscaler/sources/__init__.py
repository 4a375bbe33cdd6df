"""The built-in metric sources, a folder each: `settings.py` describes one, `source.py` runs it.

Imports `clouds`, for AWS's credentials, and below. A `settings.py` imports no SDK or trio.
"""
