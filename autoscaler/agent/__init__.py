"""Internal. The composition root: loading, generations and the plugin registry."""
