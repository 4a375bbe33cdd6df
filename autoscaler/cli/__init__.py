"""Internal. One small module per command."""
