"""The built-in metric sources, each with its settings.

Imports `clouds`, for AWS's credentials, and below. No SDK is imported until it is configured.
"""
