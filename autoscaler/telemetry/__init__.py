"""Internal. Logs and metrics."""
