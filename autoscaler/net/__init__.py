"""Internal. The HTTP client, and helpers for retries, limits and threads."""
