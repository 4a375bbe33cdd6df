"""Reads the manual's pages, so that tests can follow them as a reader would."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [text for marked, text in FENCED.findall(page.read_text()) if marked == language]


def save_files(page, directory):
    """A block of HCL is a whole file if its first line is a comment with the file's name."""
    for text in blocks(page, "hcl"):
        if name := re.match(r"# (\S+\.hcl)\n", text):
            path = directory / name[1]
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
