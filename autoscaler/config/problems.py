"""What is wrong with an input, and where."""

import difflib
from collections.abc import Iterable, Iterator

from attrs import define, field, frozen


@frozen(order=True)
class Place:
    source: str
    """A file, a flag, or the job that a policy came from."""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


@frozen
class Problem:
    place: Place
    message: str
    is_error: bool = True

    def __str__(self) -> str:
        return f"{self.place}: {'error' if self.is_error else 'warning'}: {self.message}"


class Unreadable(Exception):
    """Nothing can be read from the file."""

    def __init__(self, place: Place, message: str) -> None:
        self.problem = Problem(place, message)
        super().__init__(str(self.problem))


@define
class Problems:
    """Collects problems, so that one pass reports them all."""

    _found: dict[Problem, None] = field(factory=dict)

    @classmethod
    def of(cls, problem: Problem) -> "Problems":
        return cls({problem: None})

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._found)

    def add(self, *problems: Problem) -> None:
        self._found.update(dict.fromkeys(problems))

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
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=0.7)
    return f'; did you mean "{by_lower[close[0]]}"?' if close else ""
