"""Finds the policies in policy files, and tells when those files have changed."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import evolve, field, frozen

from autoscaler.config import files, limits
from autoscaler.config.document import Body
from autoscaler.config.files import Files
from autoscaler.config.policy import PolicyDraft
from autoscaler.config.problems import Problems, UnreadableFile
from autoscaler.config.reader import Dialect, Reader

# Changing this would change every file policy's ID, and with it users' metric labels.
_ID_NAMESPACE = uuid.UUID("6f1d5c0e-8a53-4b7e-9d0c-3e2b7a41c9f5")
_OLD_SYNTAX = ("enabled", "min", "max", "policy")


@frozen
class PolicyFile:
    """One file of the policy directory, with its `scaling` blocks."""

    path: str
    drafts: Sequence[PolicyDraft]
    problems: Problems
    """Those of the file as a whole. With an error among them, `drafts` may be incomplete."""
    is_directory: bool = False
    document: Body | None = field(default=None, eq=False, repr=False)


def policy_id(path: str, name: str) -> str:
    """Leaves out the directory, which under Nomad differs from one allocation to the next."""
    return str(uuid.uuid5(_ID_NAMESPACE, ascii(f"{Path(path).name}/{name}")))


def read_policy_directory(
    directory: str, disk: Files, earlier: Iterable[PolicyFile] = ()
) -> list[PolicyFile]:
    """One of `earlier` is used again if the disk gives the very document that it was made of."""
    known = {each.path: each for each in earlier}
    try:
        paths = disk.list_directory(directory)
        return [_read_policy_file(path, disk, known.get(path)) for path in paths]
    except UnreadableFile as error:
        return [PolicyFile(directory, (), Problems.of(error.problem), is_directory=True)]


def _read_policy_file(path: str, disk: Files, earlier: PolicyFile | None) -> PolicyFile:
    try:
        document = disk.read_document(path)
        if earlier and earlier.document is document:
            return earlier
        return evolve(policies_in(document), document=document)
    except UnreadableFile as error:
        return PolicyFile(path, (), Problems.of(error.problem))


def policies_in(document: Body) -> PolicyFile:
    path, dialect = document.place.source, Dialect.HCL
    problems = Problems(limit=limits.MOST_PROBLEMS)
    if files.is_json(path):
        document, dialect = files.expand_templates(document), Dialect.JSON
    top = Reader(document, problems, dialect)
    if top.has("max") and not top.has("scaling"):
        form = 'scaling "<name>" { ... }'
        top.error("max", f"this syntax from 2020 is no longer read; wrap the policy in {form}")
        return PolicyFile(path, (), problems)
    for item in document.items:
        if item.key in ("check", "target", "strategy", *_OLD_SYNTAX):
            inside = "" if item.key in _OLD_SYNTAX else "policy { ... } in "
            problems.error(
                item.place, f'{item.key} belongs inside {inside}scaling "<name>" {{ ... }}'
            )
    top.allow(("scaling", "check", "target", "strategy", *_OLD_SYNTAX))
    drafts: dict[str, PolicyDraft] = {}
    for block in top.blocks("scaling", labelled=True):
        if earlier := drafts.get(block.label):
            block.warn("", f"it replaces the policy of the same name at {earlier.body.place}")
        drafts[block.label] = PolicyDraft(
            id=policy_id(path, block.label),
            name=block.label[: limits.LONGEST_NAME],
            body=limits.within_limits(block.body, [block.label]),
            dialect=dialect,
        )
    return PolicyFile(path, tuple(drafts.values()), problems)


Stamps = Mapping[str, tuple[int, ...] | None]


def stamps(directory: str) -> Stamps:
    """By path. It blocks. Unlike inotify, it sees through a swap of links, on any file system."""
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
