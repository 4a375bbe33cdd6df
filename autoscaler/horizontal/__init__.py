"""The controller for counts: reads the status, runs the checks, decides, and writes.

Imports `runtime`, `decide`, `tasks`, `text` and `sdk`. It knows no provider.
"""
