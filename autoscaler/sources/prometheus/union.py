"""Writes many queries as one, and tells whose each series of the answer is.

Each query, or each set that was merged, is a line that labels its series with the line's number.
`or` drops only series whose labels are equal, so it drops none. A chain of `or` copies its first
series once for every link, so the lines are joined as a balanced tree.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import frozen

from autoscaler.sources.prometheus.expression import TAG, Expression, Merger, quoted

# VictoriaMetrics refuses a query over 16 KiB.
MOST_BYTES = 15_000
_FOR_A_LINE = len(f'(label_replace(, "{TAG}", "999", "", "")\nor\n)')
_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$]")


class _Family(NamedTuple):
    """Equal for expressions that differ in nothing but the value of the merger's label."""

    merger: Merger
    strings: tuple[str, ...]


@frozen
class Union:
    """One query that answers several."""

    text: str
    _labels: Mapping[str, str]
    """By the tag of each merged line, the label that tells its queries apart."""
    _owners: Mapping[tuple[str, str], Sequence[int]]

    def owners(self, labels: Mapping[str, str]) -> Sequence[int]:
        """The places of the queries that a series answers. KeyError if nobody asked for it."""
        label = self._labels.get(tag := labels[TAG])
        return self._owners[tag, labels[label] if label else ""]


def size(expression: Expression) -> int:
    """The most bytes that it adds to a union of up to a thousand, merged or not."""
    # A line for several values is shorter than a line for each of them.
    strings = expression.strings
    merged = (_merged(each, [strings[each.merger.number]]) for each in _families(expression))
    return max(len(each.encode()) for each in (expression.text(), *merged)) + _FOR_A_LINE


def union(expressions: Sequence[Expression]) -> Union:
    places: dict[Expression, list[int]] = defaultdict(list)
    for place, expression in enumerate(expressions):
        places[expression].append(place)
    lines, labels, owners = [], {}, {}
    for number, (family, members) in enumerate(_grouped(list(places))):
        tag = str(number)
        if family is None:
            text, owners[tag, ""] = members[0].text(), places[members[0]]
        else:
            values = [each.strings[family.merger.number] for each in members]
            text, labels[tag] = _merged(family, values), family.merger.label
            owners |= {(tag, v): places[each] for v, each in zip(values, members, strict=True)}
        lines.append(f'label_replace({text}, "{TAG}", "{tag}", "", "")')
    return Union(_tree(lines), labels, owners)


def _grouped(
    expressions: Sequence[Expression],
) -> Iterator[tuple[_Family | None, Sequence[Expression]]]:
    """Each goes with its largest family, or by itself."""
    choices = [list(_families(each)) for each in expressions]
    sizes = Counter(family for families in choices for family in families)
    chosen: dict[_Family | None, list[Expression]] = defaultdict(list)
    for expression, families in zip(expressions, choices, strict=True):
        chosen[max(families, key=sizes.__getitem__, default=None)].append(expression)
    for family, members in chosen.items():
        if family and len(members) > 1:
            yield family, members
        else:
            yield from ((None, [each]) for each in members)


def _families(expression: Expression) -> Iterator[_Family]:
    strings = expression.strings
    for merger in expression.shape.mergers:
        value, at = strings[merger.number], merger.number
        # An empty value selects the series that lack the label. Servers take shortcuts through a
        # list of values, which have had bugs beyond ASCII.
        if value and value.isascii():
            yield _Family(merger, (*strings[:at], "", *strings[at + 1 :]))


def _merged(family: _Family, values: Sequence[str]) -> str:
    pattern = "|".join(_SPECIAL.sub(r"\\\g<0>", each) for each in values)
    return family.merger.template.filled([quoted(each) for each in (*family.strings, pattern)])


def _tree(lines: Sequence[str]) -> str:
    if len(lines) == 1:
        return lines[0]
    half = len(lines) // 2
    return f"({_tree(lines[:half])}\nor\n{_tree(lines[half:])})"
