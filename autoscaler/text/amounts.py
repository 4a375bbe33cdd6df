def amount(number: float | None, unit: str | None) -> str:
    """A count, or with a unit, a task's size."""
    return f"{number:.0f} {unit}" if unit and number is not None else str(number)
