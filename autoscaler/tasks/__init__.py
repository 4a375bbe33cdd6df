"""Keeps work bounded and contained: deadlines, limiters, backoff, threads and child processes.

Imports `text` and `sdk`.
"""
