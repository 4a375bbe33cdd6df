import math


def span(seconds: float) -> str:
    """A short duration for a message, rounded up, such as "90s" or "7m"."""
    whole = math.ceil(round(seconds, 3))
    if whole % 3600 == 0 and whole:
        return f"{whole // 3600}h"
    return (
        f"{math.ceil(whole / 60)}m"
        if whole > 300 or (whole % 60 == 0 and whole > 60)
        else f"{whole}s"
    )
