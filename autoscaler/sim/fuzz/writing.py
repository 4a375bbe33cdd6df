"""Writes the HCL of generated scenarios."""


def event(kind: str, at: float, *lines: str) -> str:
    return block(f'event "{kind}"', f'at = "{at:.2f}s"', *lines)


def block(head: str, *parts: str) -> str:
    lines = (f"  {line}\n" for part in parts for line in part.splitlines())
    return f"{head} {{\n{''.join(lines)}}}"
