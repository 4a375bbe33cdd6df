"""The values that an operator gives a jobspec's variables, as `nomad job run` takes them."""

from collections.abc import Iterable, Iterator, Mapping

from attrs import define, field, frozen

from autoscaler.config.document import Body, Value
from autoscaler.config.problems import Place, Problem, UnreadableFile, suggest

_PREFIX = "NOMAD_VAR_"


@frozen(kw_only=True)
class Assignment:
    """One value for one variable."""

    name: str
    value: Value
    place: Place
    is_text: bool = True
    """It is still to be parsed, if the variable's type is neither string nor number."""
    must_be_declared: bool = True


@define
class JobspecVariables:
    """Assignments from weakest to strongest, for all the jobspecs that one command reads."""

    assignments: list[Assignment] = field(factory=list)
    declared: set[str] = field(factory=set)
    """By the jobspecs that have been read so far."""

    @classmethod
    def of(
        cls, env: Mapping[str, str], files: Iterable[Body], flags: Iterable[tuple[str, str]]
    ) -> "JobspecVariables":
        found = [
            Assignment(
                name=key.removeprefix(_PREFIX), value=text, place=Place(key), must_be_declared=False
            )
            for key, text in env.items()
            if key.startswith(_PREFIX)
        ]
        for item in (item for file in files for item in file.items):
            if item.labels is not None:
                raise UnreadableFile(
                    item.place, 'a file of variables has only lines of "name = value"'
                )
            found.append(
                Assignment(name=item.key, value=item.value, place=item.place, is_text=False)
            )
        found += (Assignment(name=name, value=text, place=Place("-var")) for name, text in flags)
        return cls(found)

    def undeclared(self) -> Iterator[Problem]:
        """A misspelt name would leave its variable at the default without a word."""
        for each in self.assignments:
            if each.must_be_declared and each.name not in self.declared:
                hint = suggest(each.name, sorted(self.declared))
                yield Problem(each.place, f"no jobspec has a variable {each.name[:60]!r}{hint}")
