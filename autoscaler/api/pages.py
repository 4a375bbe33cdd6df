"""What the dashboard and the simulation report are made of."""

import base64
import hashlib
from importlib import resources


def asset(*names: str) -> str:
    folder = resources.files("autoscaler.api") / "assets"
    return "".join((folder / name).read_text(encoding="utf-8") for name in names)


def security_policy(style: str, script: str) -> str:
    """It allows these two and nothing else, so no name that slipped into the page could run."""
    return f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
