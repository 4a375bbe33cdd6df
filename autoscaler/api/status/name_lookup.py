"""Finds the one policy that an operator means."""

from collections.abc import Callable, Collection, Iterable
from typing import Protocol, TypeVar

from autoscaler.config.problems import suggest
from autoscaler.decide.sizing.values import Resource
from autoscaler.sdk import PluginError

_LISTED = 10
_RESOURCES = {each.label for each in Resource}
_SHORTEST_ID = 8
"""As `status` shows it. Fewer could be a word that was meant as a name, such as "db"."""


class NoSuchPolicy(PluginError):
    """Nothing has the name that an operator gave."""


class Named(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


def find(text: str, policies: Iterable[T]) -> T:
    return only(text, all_that_fit(text, policies))


def all_that_fit(text: str, policies: Iterable[T]) -> list[T]:
    """By ID or name; then by a job's name, with or without its group; then by a prefix."""
    return _closest(text, policies, _closeness)


def ids_named(text: str, policies: Collection[Named]) -> list[str]:
    """As `find`, for a command that can show all those that fit equally well."""
    # A job that was purged and run again has the same name, and a new ID.
    names = {each.name for each in all_that_fit(text, policies)}
    return sorted({each.id for each in policies if each.name in names})


def named_in_full(text: str, policies: Iterable[T]) -> list[T]:
    """For a command that changes something: by a whole name, a whole job or the start of an ID."""
    return _closest(text, policies, _closeness_in_full)


def is_of_a_task(name: str) -> bool:
    """As in namespace/job/group/task/mem. Of a removed policy, nothing but the name is left."""
    return name.count("/") >= 4 and name.rpartition("/")[2] in _RESOURCES


def tasks_in(text: str, policies: Iterable[T]) -> list[T]:
    """The policies of the tasks of the job, group or task that this names in full."""
    return sorted((e for e in policies if _is_its_task(text, e.name)), key=lambda each: each.name)


def only(text: str, found: list[T]) -> T:
    if len(found) > 1:
        names = [f"{each.name} ({each.id[:8]})" for each in found[:_LISTED]]
        more = f" and {len(found) - _LISTED} more" if len(found) > _LISTED else ""
        raise PluginError(f'"{text}" could be {", ".join(names)}{more}')
    return found[0]


def _closest(text: str, policies: Iterable[T], closeness: Callable[[str, Named], int]) -> list[T]:
    ranked = [(closeness(text, each), each) for each in policies]
    # A name keeps its meaning when the tasks of its job gain scaling blocks.
    if counts := [(rank, each) for rank, each in ranked if rank and not is_of_a_task(each.name)]:
        ranked = counts
    best = max((rank for rank, _ in ranked), default=0)
    if not (text and best):
        names = [each.name for _, each in ranked]
        hint = suggest(text, names) or suggest(text, {p for n in names for p in n.split("/")})
        raise NoSuchPolicy(f'there is no policy "{text}"{hint}')
    return sorted((each for rank, each in ranked if rank == best), key=lambda each: each.name)


def _closeness(text: str, policy: Named) -> int:
    if text in (policy.id, policy.name):
        return 3
    forms = (policy.name, policy.name.partition("/")[2])
    if any(f"{form}/".startswith(f"{text}/") for form in forms if form):
        return 2
    return int(any(each.startswith(text) for each in (policy.id, *forms)))


def _closeness_in_full(text: str, policy: Named) -> int:
    if text in (policy.id, policy.name):
        return 3
    namespace, _, job_and_group = policy.name.partition("/")
    job = job_and_group.rpartition("/")[0]
    if job and text in (job, job_and_group, f"{namespace}/{job}"):
        return 2
    if _is_its_task(text, policy.name):
        return 2
    return int(len(text) >= _SHORTEST_ID and policy.id.startswith(text))


def _is_its_task(text: str, name: str) -> bool:
    if not is_of_a_task(name):
        return False
    # From the right, since a job's ID may have slashes.
    above = [name.rsplit("/", levels)[0] for levels in (1, 2, 3)]
    return any(text in (each, each.partition("/")[2]) for each in above)
