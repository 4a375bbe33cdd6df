"""Internal. The HTTP client, and helpers for retries and threads."""
