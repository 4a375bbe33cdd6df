"""Finds config and policy files and reads them into documents. All of it blocks."""

import hashlib
import os
import re
import stat
import sys
from pathlib import Path
from typing import Protocol

import webencodings
from attrs import define, evolve, field

from autoscaler.config.document import Body, Value
from autoscaler.config.json_reader import read_json
from autoscaler.config.problems import Place, UnreadableFile
from autoscaler.config.variables import JobspecVariables

MAX_FILE_BYTES = 4 * 2**20
SUFFIXES = (".hcl", ".json")
STDIN = "<stdin>"
"""What messages call standard input."""

# No HCL file begins with a bracket. Both syntaxes may begin with comments.
_BEGINS_AS_JSON = re.compile(r"(?:\s++|(?:#|//)[^\n]*+|/\*.*?\*/)*+[{\[]", re.DOTALL)


class _NameOfJson(str):
    """The name of JSON that has no suffix to say so. A document's places carry it along."""


class Files(Protocol):
    """This module, or a simulation's stand-in for it. Each call may raise UnreadableFile."""

    def is_directory(self, name: str) -> bool: ...

    def list_directory(self, directory: str) -> list[str]: ...

    def read_document(self, name: str) -> Body: ...


@define
class CachedFiles:
    """The real files. One whose bytes are as they were gives the very same document again."""

    _documents: dict[str, tuple[bytes, Body]] = field(factory=dict, repr=False)

    def is_directory(self, name: str) -> bool:
        return is_directory(name)

    def list_directory(self, directory: str) -> list[str]:
        names = list_directory(directory)
        for gone in self._documents.keys() - set(names):
            if not Path(gone).exists():
                self._documents.pop(gone, None)
        return names

    def read_document(self, name: str) -> Body:
        digest = hashlib.sha256(data := read_bytes(name)).digest()
        known = self._documents.get(name)
        if known is None or known[0] != digest:
            known = self._documents[name] = digest, parse_document(data, name)
        return known[1]


def is_json(name: str) -> bool:
    return isinstance(name, _NameOfJson) or name.lower().endswith(".json")


def is_directory(name: str) -> bool:
    try:
        return stat.S_ISDIR(Path(name).stat().st_mode)
    except OSError as error:
        raise UnreadableFile(Place(name), f"cannot read it: {error.strerror}") from None


def list_directory(directory: str) -> list[str]:
    """The directory's own `.hcl` and `.json` files by name, less editors' lock files."""
    try:
        paths = sorted(Path(directory).iterdir())
        wanted = (p for p in paths if p.name.endswith(SUFFIXES) and not p.name.startswith(".#"))
        return [str(path) for path in wanted if not path.is_dir()]
    except OSError as error:
        raise UnreadableFile(Place(directory), f"cannot list it: {error.strerror}") from None


def read_document(name: str, variables: JobspecVariables | None = None) -> Body:
    return parse_document(read_bytes(name), name, variables)


def read_standard_input(variables: JobspecVariables | None = None) -> Body:
    place = Place(STDIN)
    if sys.stdin is None:
        raise UnreadableFile(place, "cannot read it: it is closed")
    try:
        data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1) or b""
    except OSError as error:
        raise UnreadableFile(place, f"cannot read it: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise UnreadableFile(place, f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    if not (text := _decode(data, STDIN)).strip():
        # A pipeline hides the exit code of its first command, and the gate would then pass.
        raise UnreadableFile(place, "it is empty; did the command that feeds it fail?")
    name = _NameOfJson(STDIN) if _BEGINS_AS_JSON.match(text) else STDIN
    return parse_document(data, name, variables)


def parse_document(data: bytes, name: str, variables: JobspecVariables | None = None) -> Body:
    """With `variables`, `job` blocks are evaluated as Nomad would. That may read other files."""
    text = _decode(data, name)
    if is_json(name):
        document = read_json(text, name)
        # HCL's JSON form has templates. The API's form, with a capital J, has none.
        return expand_templates(document) if variables and document.get("job") else document
    # Imported here because the parser is slow to load, and may never be needed.
    from autoscaler.config.hcl import evaluate, jobspec

    if variables:
        return jobspec.read_with_jobs(text, name, variables, read_bytes)
    return evaluate.read_hcl(text, name)


def expand_templates(document: Body) -> Body:
    """Evaluate `${}` in the strings of a JSON file, as policy files require."""
    from autoscaler.config.hcl.evaluate import ExpressionEvaluator

    evaluator = ExpressionEvaluator(document.place.source)

    def body(value: Body) -> Body:
        items = (evolve(item, value=expand(item.value, item.place)) for item in value.items)
        return evolve(value, items=tuple(items))

    def expand(value: Value, place: Place) -> Value:
        if isinstance(value, tuple):
            return tuple(expand(element, place) for element in value)
        if isinstance(value, str):
            return evaluator.template(value, place)
        return body(value) if isinstance(value, Body) else value

    return body(document)


def read_bytes(name: str, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        # Opening a named pipe would otherwise wait for a writer.
        with open(name, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise UnreadableFile(Place(name), "it is not a regular file")
            data = file.read(limit + 1)
    except OSError as error:
        raise UnreadableFile(Place(name), f"cannot read it: {error.strerror}") from None
    if len(data) > limit:
        raise UnreadableFile(Place(name), f"it is larger than {limit >> 20} MiB")
    return data


def _decode(data: bytes, name: str) -> str:
    try:
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableFile(
            Place(name, line), "this is not UTF-8; save the file as UTF-8"
        ) from None
    text = text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UnreadableFile(
            Place(name, line), "there is a NUL byte here; save the file as UTF-8 text"
        )
    return text
