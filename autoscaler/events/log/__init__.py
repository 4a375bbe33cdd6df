"""The log: a line for each event, its format, and the thread that writes it.

Imports what `events` may.
"""
