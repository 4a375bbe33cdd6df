"""Pure helpers for text: durations, escaping, and masking secrets.

Imports only `sdk`.
"""
