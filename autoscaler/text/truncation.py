def cut(text: str, limit: int) -> str:
    """Shorten between words, which leaves an echoed secret whole, so that it can be redacted."""
    return text if len(text) <= limit else text[:limit].rpartition(" ")[0] + " ..."
