"""Tells when the policy directory has changed, by looking.

Unlike inotify, that sees through a swap of symbolic links, and works on any file system.
"""

from collections.abc import Mapping
from pathlib import Path

from autoscaler.config import files
from autoscaler.config.problems import UnreadableFile

Stamps = Mapping[str, tuple[int, ...] | None]


def stamps(directory: str) -> Stamps:
    """By path. It blocks."""
    try:
        return {path: _stamp(path) for path in files.list_directory(directory)}
    except UnreadableFile:
        return {directory: None}


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        facts = Path(path).stat()
    except OSError:
        return None
    return facts.st_dev, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
