"""The built-in clouds, each with its settings.

Imports `config` and below. No SDK is imported until it is configured.
"""
