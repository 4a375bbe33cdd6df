"""Reads scenario files, and the traces, policies and jobspecs that they name."""
