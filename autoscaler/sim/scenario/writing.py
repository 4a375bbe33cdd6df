"""Writes the HCL of generated scenarios."""


def block(head: str, *parts: str) -> str:
    lines = (f"  {line}\n" for part in parts for line in part.splitlines())
    return f"{head} {{\n{''.join(lines)}}}"
