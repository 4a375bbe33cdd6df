"""Takes a batch of PromQL queries apart again, for a Prometheus that evaluates none."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from autoscaler.sources.prometheus import expression
from autoscaler.sources.prometheus.expression import TAG

_LINE = re.compile(rf'\(*label_replace\((.*), "{TAG}", "([0-9]+)", "", ""\)\)*')
_BY_A_PATTERN = re.compile(r'(?<=[{,])(\w+)=~("(?:[^"\\]|\\.)*")')
_ALTERNATIVE = re.compile(r"(?:[^\\|]|\\.)+")
_ESCAPE = re.compile(r"\\(.)")
_ANY_VALUES = "\0"


class Member(NamedTuple):
    """One of the queries that a request asks."""

    query: str
    """As its author wrote it."""
    labels: str = "{}"
    """Those that its series get, as JSON. Two ways to write one query have the same."""


class Unions:
    """It knows a batch's queries because the agent sends each alone first."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._alone = {query: (Member(query),) for query in known}
        self._unread = list(self._alone)
        """Most runs have no batch, and need not parse anything."""
        self._by_line: dict[str, list[str]] = defaultdict(list)
        self._by_merged_line: dict[tuple[str, str], list[str]] = defaultdict(list)
        """By the line without its pattern, and one value."""

    def members(self, text: str) -> Sequence[Member]:
        """A text that is no batch is its own only member."""
        if found := self._alone.get(text):
            return found
        lines = [line for each in text.split("\nor\n") if (line := _LINE.fullmatch(each))]
        if len(lines) != text.count("\nor\n") + 1:
            self._alone[text] = (Member(text),)
            self._unread.append(text)
            return self._alone[text]
        for query in self._unread:
            self._learn(query)
        self._unread.clear()
        return [member for line in lines for member in self._on_a_line(line[1], line[2])]

    def _learn(self, query: str) -> None:
        if (parsed := expression.parse(query)) is None:
            return
        self._by_line[parsed.text()].append(query)
        literals = [*map(expression.quoted, parsed.strings), _ANY_VALUES]
        for merger in parsed.shape.mergers:
            key = merger.template.filled(literals), parsed.strings[merger.number]
            self._by_merged_line[key].append(query)

    def _on_a_line(self, line: str, tag: str) -> Sequence[Member]:
        labels = f'{{"{TAG}":"{tag}"}}'
        if queries := self._by_line.get(line):
            return [Member(each, labels) for each in queries]
        return list(self._merged(line, tag)) or [Member(line, labels)]

    def _merged(self, line: str, tag: str) -> Iterator[Member]:
        for label, literal in dict.fromkeys(_BY_A_PATTERN.findall(line)):
            rest = line.replace(f"{label}=~{literal}", f"{label}=~{_ANY_VALUES}")
            for alternative in _ALTERNATIVE.findall(_ESCAPE.sub(r"\1", literal[1:-1])):
                value = _ESCAPE.sub(r"\1", alternative)
                for query in self._by_merged_line.get((rest, value), ()):
                    yield Member(query, json.dumps({TAG: tag, label: value}))
