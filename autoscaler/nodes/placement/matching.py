"""Which nodes meet a requirement. A set of nodes is an integer, with a bit for each."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from attrs import define, field

from autoscaler.nodes.placement.requirements import Requirement, fact
from autoscaler.nomad.jobspec_api import JobKey
from autoscaler.nomad.node_api import Node

# A job's author chooses how many requirements there are, and how long. A step takes about a
# microsecond, and what the steps do not reach cannot be told.
_STEPS_FOR_A_JOB = 200_000
_STEPS_FOR_AN_ALLOCATION = 300
_STEPS_TO_TEST = 10
_CHARACTERS_A_STEP = 16
_STEPS_TO_COMPILE = 1000


class Match(NamedTuple):
    """The nodes that surely meet a requirement, and those that may. Each is a bit set."""

    sure: int
    possible: int
    """It includes the sure."""


@define
class Matcher:
    """Finds the nodes that meet each requirement, and remembers them."""

    nodes: Sequence[Node]
    _alike: dict[Hashable, dict[Any, int]] = field(factory=dict)
    _matches: dict[Requirement, Match] = field(factory=dict)
    _steps: defaultdict[JobKey, int] = field(factory=lambda: defaultdict(int))

    @property
    def everywhere(self) -> int:
        return (1 << len(self.nodes)) - 1

    def alike(self, read: Callable[[Node, Any], Hashable], key: Hashable) -> dict[Any, int]:
        """The nodes by what is read of them."""
        if (found := self._alike.get((read, key))) is None:
            found = defaultdict(int)
            for index, node in enumerate(self.nodes):
                found[read(node, key)] |= 1 << index
            found = self._alike[read, key] = dict(found)
        return found

    def allow_an_allocation(self, job: JobKey) -> None:
        """Some are judged one by one, and a job must not run out of steps for having many."""
        self._steps[job] -= _STEPS_FOR_AN_ALLOCATION

    def reads(self, job: JobKey, attribute: str) -> bool:
        """Whether the job has the steps to have this read on every node."""
        known = (fact, attribute) in self._alike
        return (known or self._affords(job, len(self.nodes))) and bool(self.alike(fact, attribute))

    def _affords(self, job: JobKey, steps: int) -> bool:
        self._steps[job] = taken = self._steps[job] + steps
        return taken <= _STEPS_FOR_A_JOB

    def match(self, job: JobKey, requirement: Requirement) -> Match | None:
        """None once the job has used up its steps."""
        _, read, key, test, wanted, _ = requirement
        length = len(requirement.text) // _CHARACTERS_A_STEP
        if not self._affords(job, _STEPS_TO_TEST + length):
            return None
        if found := self._matches.get(requirement):
            return found
        compiles = " regexp " in requirement.text
        if not self._affords(job, len(self.nodes) + _STEPS_TO_COMPILE * compiles):
            return None
        alike, sure, possible = self.alike(read, key), 0, 0
        if not self._affords(job, len(alike) * (_STEPS_TO_TEST + length)):
            return None
        for value, nodes in alike.items():
            verdict = test(value, wanted)
            sure |= nodes if verdict else 0
            possible |= 0 if verdict is False else nodes
        self._matches[requirement] = Match(sure, possible)
        return self._matches[requirement]


def members(nodes: int) -> Iterator[int]:
    """Their indexes, highest first."""
    while nodes:
        yield (index := nodes.bit_length() - 1)
        nodes ^= 1 << index
