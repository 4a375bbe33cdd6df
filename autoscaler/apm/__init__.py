"""Internal. Metric sources, each imported only when configured."""
