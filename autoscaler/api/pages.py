"""What the dashboard and the simulation report are made of."""

import base64
import hashlib
import json
from collections.abc import Iterable
from html import escape
from importlib import resources


def asset(*names: str) -> str:
    folder = resources.files("autoscaler.api") / "assets"
    return "".join((folder / name).read_text(encoding="utf-8") for name in names)


def report(title: str, style: str, script: str, body: Iterable[str], data: object) -> str:
    """A web page that needs nothing else. Its script finds `data` in the element of that ID."""
    style, script = asset("page.css") + style, asset("chart.js") + script
    # With no "<" in it, no name can end the element that holds the data.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    lines = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{security_policy(style, script)}">',
        f"<title>{escape(title)}</title>\n<style>{style}</style>\n<main>",
        *body,
        f'</main>\n<script type="application/json" id="data">{text}</script>',
        f"<script>{script}</script>\n</html>\n",
    )
    return "\n".join(lines)


def security_policy(style: str, script: str) -> str:
    """It allows these two and nothing else, so no name that slipped into the page could run."""
    return f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
