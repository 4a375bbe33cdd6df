"""Remembers each policy's last good version, and what has been said about it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import structlog
from attrs import define, evolve, field, frozen

from autoscaler.config.policy import ParsedPolicy, PolicyDraft, parse_policy
from autoscaler.config.policy_files import PolicyFile, policy_id
from autoscaler.config.problems import Problem, Problems
from autoscaler.config.rules import Rules
from autoscaler.decide.policy import Policy
from autoscaler.tasks import bugs

log = structlog.get_logger(module="policy")


class PolicyFeed(Protocol):
    """Where a policy source delivers. No call waits, so nothing can hold a source up."""

    def put(self, policy_id: str, policy: Policy | None, /) -> None:
        """Run this version from now on, or with None, nothing."""

    def retain(self, policy_ids: Collection[str], /) -> None:
        """These are all the policies that the source has."""

    def due(self, policy_id: str, /) -> float:
        """When its next tick is, on any one clock."""

    def failed(self, error: BaseException, /) -> None: ...

    def recovered(self) -> None: ...


@frozen
class ListedPolicy:
    """A policy that a source has, whether or not it runs."""

    id: str
    name: str
    origin: str
    problems: Sequence[Problem] = ()
    switched_off: bool = False
    is_a_file: bool = False
    """It stands for a file that does not parse, whose policies are unknown."""
    job_stopped: bool | None = False
    """Whether that is why it is switched off. None until Nomad has said."""


@define(weakref_slot=False)
class _Entry:
    latest: PolicyDraft
    good: PolicyDraft | None = None
    rules: Rules | None = None
    policy: Policy | None = None
    problems: tuple[Problem, ...] = ()
    switched_off: bool = False

    def listed(self) -> ListedPolicy:
        draft = self.latest
        return ListedPolicy(draft.id, draft.name, draft.origin, self.problems, self.switched_off)


@define
class Catalog:
    """One source's policies. It outlives reloads."""

    _entries: dict[str, _Entry] = field(factory=dict)
    _given: Rules | None = None
    _rules: Rules | None = None
    """The first that were equal to those last given."""

    def drafts(self) -> list[PolicyDraft]:
        return [entry.latest for entry in self._entries.values()]

    def draft(self, policy_id: str) -> PolicyDraft | None:
        entry = self._entries.get(policy_id)
        return entry.latest if entry else None

    def listed(self) -> Iterator[ListedPolicy]:
        return (entry.listed() for entry in self._entries.values())

    def find(self, policy_id: str) -> ListedPolicy | None:
        entry = self._entries.get(policy_id)
        return entry.listed() if entry else None

    def errors(self) -> list[Problem]:
        entries = self._entries.values()
        return [problem for entry in entries for problem in entry.problems if problem.is_error]

    def lacks_policies(self) -> bool:
        failed = [e for e in self._entries.values() if any(p.is_error for p in e.problems)]
        return any(entry.policy is None and entry.good != entry.latest for entry in failed)

    def admit(self, draft: PolicyDraft, rules: Rules) -> Policy | None:
        """The version to run: this one if it is valid, or else the last that was."""
        entry = self._entries.setdefault(draft.id, _Entry(draft))
        same_version = entry.latest is draft or entry.latest == draft
        if rules is not self._given:
            # Compared once, and not for each policy.
            self._given, self._rules = rules, self._rules if self._rules == rules else rules
        if same_version and entry.rules is self._rules:
            return entry.policy
        parsed = _parse(draft, rules)
        problems, policy = tuple(parsed.problems), parsed.policy
        if not parsed.problems.errors or parsed.switched_off:
            entry.good = draft
        elif entry.good:
            policy = _parse(entry.good, rules).policy
        if not same_version or problems != entry.problems:
            _report(draft, problems, policy)
        entry.latest, entry.policy, entry.problems = draft, policy, problems
        entry.rules, entry.switched_off = self._rules, parsed.switched_off
        return policy

    def forget(self, policy_id: str) -> None:
        """Its last good version too."""
        self._entries.pop(policy_id, None)

    def retain(self, policy_ids: Collection[str]) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if key in policy_ids}


@define
class FileCatalog:
    """The policies of the policy directory. A file that no longer parses keeps those it had."""

    files: Sequence[PolicyFile] = ()
    """As they were last delivered."""
    _catalog: Catalog = field(factory=Catalog)
    _problems: dict[str, tuple[Problem, ...]] = field(factory=dict)
    _by_file: dict[str, Sequence[PolicyDraft]] = field(factory=dict)
    """By the file's name alone, as a policy's ID has it."""
    _lacks_a_file: bool = False
    _broken: dict[str, ListedPolicy] = field(factory=dict)
    """By ID, the policies that a file had before it ceased to parse, or else the file itself."""

    def listed(self) -> Iterator[ListedPolicy]:
        yield from (self._broken.get(each.id, each) for each in self._catalog.listed())
        yield from (each for each in self._broken.values() if each.is_a_file)

    def find(self, policy_id: str) -> ListedPolicy | None:
        return self._broken.get(policy_id) or self._catalog.find(policy_id)

    def lacks_policies(self) -> bool:
        """Whether there is an error for which no earlier version stands in."""
        return self._lacks_a_file or self._catalog.lacks_policies()

    def deliver(self, found: Sequence[PolicyFile], rules: Rules, feed: PolicyFeed) -> list[Problem]:
        """Return the errors that stand, whether new or not."""
        earlier, said, self._by_file = self._by_file, self._problems, {}
        self._problems, self._lacks_a_file, self._broken = {}, False, {}
        self.files = found
        for file in found:
            self._problems[file.path] = problems = tuple(file.problems)
            name, kept = Path(file.path).name, []
            if not file.problems.errors:
                self._by_file[name] = file.drafts
            else:
                # A directory that cannot be listed keeps the policies of all its files.
                held = earlier if file.is_directory else {name: earlier.get(name, ())}
                self._by_file |= held
                kept = [draft for drafts in held.values() for draft in drafts]
                self._lacks_a_file |= not kept
                self._broken |= {each.id: each for each in self._as_broken(file, kept)}
            if problems and problems != said.get(file.path):
                _report_file(file, kept)
        drafts = [draft for of_a_file in self._by_file.values() for draft in of_a_file]
        ids = {draft.id for draft in drafts}
        self._catalog.retain(ids)
        feed.retain(ids)
        for draft in drafts:
            feed.put(draft.id, self._catalog.admit(draft, rules))
        of_files = [p for problems in self._problems.values() for p in problems if p.is_error]
        return of_files + self._catalog.errors()

    def _as_broken(self, file: PolicyFile, kept: Sequence[PolicyDraft]) -> list[ListedPolicy]:
        errors, name = file.problems.errors, Path(file.path).name
        if not kept:
            return [ListedPolicy(policy_id(file.path, "/"), name, "file", errors, is_a_file=True)]
        return [evolve(each, problems=errors) for d in kept if (each := self._catalog.find(d.id))]


def _parse(draft: PolicyDraft, rules: Rules) -> ParsedPolicy:
    try:
        return parse_policy(draft, rules)
    except Exception as error:
        # A job's author must not be able to stop the other jobs by finding a bug of ours.
        return ParsedPolicy(None, Problems.of(Problem(draft.body.place, bugs.explain(error))))


def _report(draft: PolicyDraft, problems: Collection[Problem], policy: Policy | None) -> None:
    named = log.bind(policy=draft.name, policy_id=draft.id)
    if errors := [problem for problem in problems if problem.is_error]:
        outcome = "its last good version keeps running" if policy else "it is not run"
        named.error(f"policy is invalid; {outcome}", error=_join(errors))
    elif problems:
        named.warning("policy has warnings", warning=_join(problems))


def _report_file(file: PolicyFile, kept: Collection[PolicyDraft]) -> None:
    if not file.problems.errors:
        log.warning("policy file has warnings", warning=_join(file.problems))
    elif kept:
        names = ", ".join(draft.name for draft in kept)
        message = "cannot read policies; their last good versions keep running"
        log.error(message, policy=names, error=_join(file.problems.errors))
    else:
        log.error("cannot read policies", error=_join(file.problems.errors))


def _join(problems: Iterable[Problem]) -> str:
    return " | ".join(f"{problem.place}: {problem.message}" for problem in problems)
