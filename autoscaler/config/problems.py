"""What is wrong with an input, and where."""

import difflib
import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from attrs import define, field, frozen

_LONGEST_COMPARED = 64
_MOST_CONSIDERED = 1000
_MOST_COMPARED = 10


@frozen(order=True, weakref_slot=False)
class Place:
    """A position in the input, for a message."""

    source: str
    """A file, a flag, or the job that a policy came from."""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


@frozen
class Problem:
    """An error or a warning about the input, with its position."""

    place: Place
    message: str
    is_error: bool = True
    disables: bool = False
    """It is a warning that the policy is not run."""

    def __str__(self) -> str:
        return f"{self.place}: {'error' if self.is_error else 'warning'}: {self.message}"


class UnreadableFile(Exception):
    """Nothing can be read from the file."""

    def __init__(self, place: Place, message: str) -> None:
        self.problem = Problem(place, message)
        super().__init__(str(self.problem))


@define
class Problems:
    """Collects problems, so that one pass reports them all."""

    limit: int | None = None
    """How many errors are kept, and how many warnings. One more of each says that some are not."""
    _found: dict[Problem, None] = field(factory=dict, init=False)
    _counts: Counter[bool] = field(factory=Counter, init=False)
    """By `is_error`."""

    @classmethod
    def of(cls, problem: Problem) -> "Problems":
        problems = cls()
        problems.add(problem)
        return problems

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._found)

    def add(self, *problems: Problem) -> None:
        for problem in problems:
            if problem in self._found or not self.takes(is_error=problem.is_error):
                continue
            if self._counts[problem.is_error] == self.limit:
                kind = "errors" if problem.is_error else "warnings"
                message = f"there are more {kind}; only the first {self.limit} are shown"
                problem = Problem(problem.place, message, problem.is_error)
            self._found[problem] = None
            self._counts[problem.is_error] += 1

    def takes(self, *, is_error: bool) -> bool:
        """Whether one more of the kind is worth putting into words."""
        return self.limit is None or self._counts[is_error] <= self.limit

    @property
    def is_full(self) -> bool:
        """Whether the input is invalid, and reading on would show no further error."""
        return not self.takes(is_error=True)

    def error(self, place: Place, message: str) -> None:
        self.add(Problem(place, message))

    def warn(self, place: Place, message: str) -> None:
        self.add(Problem(place, message, is_error=False))

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self if problem.is_error]

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self if not problem.is_error]


def suggest(word: str, known: Iterable[str]) -> str:
    """The tail of a message that names a near miss, or nothing."""
    # A job's author may have chosen both sides, and difflib takes up to cubic time.
    names = itertools.islice(known, _MOST_CONSIDERED)
    by_lower = {name[:_LONGEST_COMPARED].lower(): name for name in names}
    word = word[:_LONGEST_COMPARED].lower()
    letters = set(word)

    def unlikeness(name: str) -> tuple[int, str]:
        return len(letters.symmetric_difference(name)) + abs(len(name) - len(word)), name

    likely = heapq.nsmallest(_MOST_COMPARED, by_lower, key=unlikeness)
    close = difflib.get_close_matches(word, likely, n=1, cutoff=0.7)
    return f'; did you mean "{by_lower[close[0]]}"?' if close else ""
