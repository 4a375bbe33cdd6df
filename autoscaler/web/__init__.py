"""Internal. The HTTP routes and their server."""
