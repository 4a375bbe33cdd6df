"""The command line: one module for each command.

Imports any package. Each command is imported only when it is run.
"""
