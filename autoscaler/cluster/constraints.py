"""Whether a task group could run on a node, or on a new node of a pool. Pure.

What cannot be told is taken to hold, so that doubt costs a node and never strands work.
"""

import operator
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Self

from attrs import define, field, frozen

from autoscaler.config.pools import CLASSLESS, Pool
from autoscaler.nomad.node_api import Constraint, GroupSpec, JobSpec, Node

_EQUAL = ("=", "==", "is")
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_UNIQUE = ("${node.unique.", "${attr.unique.", "${meta.unique.")
# These differ between the nodes of one group.
_VARYING = ("${attr.platform.aws.placement.", "${attr.platform.gce.zone")
_SIMPLE = re.compile(r"[\w^$|().*+-]{0,200}")
_LONGEST_REASON = 500
# A step is about what the matcher takes to backtrack once. These are enough for thousands of
# ordinary constraints, and take a few tens of milliseconds.
_STEPS = 2_000_000
_STEPS_TO_COMPARE = 100
_STEPS_TO_READ_A_CHARACTER = 5
_STEPS_TO_COMPILE_A_CHARACTER = 300
_CHARACTERS_A_STEP = 16


@frozen(kw_only=True)
class Host:
    node_pool: str
    datacenters: Collection[str]
    """Empty if they are not known."""
    node_class: str | None
    like: Node | None
    is_new: bool = True

    @classmethod
    def of(cls, node: Node) -> Self:
        return cls(
            node_pool=node.node_pool,
            datacenters=(node.datacenter,),
            node_class=node.node_class,
            like=node,
            is_new=False,
        )

    @classmethod
    def new_in(cls, pool: Pool, nodes: Sequence[Node], like: Node | None) -> Self:
        seen = {node.datacenter for node in (*nodes, like) if node}
        named = "" if pool.node_class == CLASSLESS else pool.node_class or None
        return cls(
            node_pool=pool.node_pool or (like.node_pool if like else "default"),
            datacenters=(pool.datacenter,) if pool.datacenter else sorted(seen),
            node_class=like.node_class if like else named,
            like=like,
        )


@define
class Placement:
    """Judges one job's groups against one host, within a number of steps.

    A job's author chooses how many constraints there are, and how long. Those that the steps do
    not reach are among what cannot be told.
    """

    job: JobSpec
    host: Host
    _steps_left: int = _STEPS
    _of_job: str | None = None
    _of_groups: dict[str, str] = field(factory=dict)

    def why_not(self, group: GroupSpec) -> str:
        """Empty if it could run there."""
        if self._of_job is None:
            self._of_job = next(self._objections_to_job(), "")[:_LONGEST_REASON]
        if not self._of_job and group.name not in self._of_groups:
            self._of_groups[group.name] = next(self._objections_to(group), "")[:_LONGEST_REASON]
        return self._of_job or self._of_groups[group.name]

    def _objections_to_job(self) -> Iterator[str]:
        job, host = self.job, self.host
        if (wanted := job.node_pool or "default") not in ("all", host.node_pool):
            yield f'it is for node pool "{wanted}"'
        patterns = job.datacenters or ("*",)
        if host.datacenters and not any(
            not self._affords(pattern, each) or _glob(pattern, each)
            for pattern in patterns
            for each in host.datacenters
        ):
            yield f"it is for datacenters {', '.join(patterns)}"
        yield from self._unmet(job.constraints)

    def _objections_to(self, group: GroupSpec) -> Iterator[str]:
        yield from self._unmet(group.constraints)
        yield from self._unmet(each for task in group.tasks for each in task.constraints)
        if (like := self.host.like) is None:
            return
        for task in group.tasks:
            if like.drivers and task.driver and task.driver not in like.drivers:
                yield f'it needs the driver "{task.driver}"'
            if task.resources.devices and not like.node_resources.devices:
                yield "it needs a device"

    def _unmet(self, constraints: Iterable[Constraint]) -> Iterator[str]:
        for each in constraints:
            if not self._affords(each.left):
                return
            if not self._may_hold(each):
                yield f"it has the constraint {each.left} {each.operand} {each.right}".rstrip()

    def _may_hold(self, constraint: Constraint) -> bool:
        host, operand = self.host, constraint.operand
        if host.is_new and constraint.left.startswith(_UNIQUE):
            return operand not in _EQUAL
        lefts, rights = _values(constraint.left, host), _values(constraint.right, host)
        if not lefts or not rights:
            return True
        return any(self._may_compare(left, operand, right) for left in lefts for right in rights)

    def _may_compare(self, left: str | None, operand: str, right: str | None) -> bool:
        if not self._affords(left or "", right or ""):
            return True
        if operand == "regexp" and left is not None and right is not None:
            return self._may_match(right, left)
        return _holds(left, operand, right)

    def _may_match(self, pattern: str, text: str) -> bool:
        # Nomad's matcher is linear, and Python's backtracks. So only patterns whose every way to
        # match can be counted are run, and each way is paid for.
        if not _SIMPLE.fullmatch(pattern) or re.search(r"\)[*+]", pattern):
            return True
        repeats, choices = pattern.count("*") + pattern.count("+"), pattern.count("|") + 1
        ways = (len(text) + 1) ** (repeats + 1) * choices ** max(pattern.count("("), 1)
        steps = ways + len(pattern) * (ways // _CHARACTERS_A_STEP + _STEPS_TO_COMPILE_A_CHARACTER)
        if steps > self._steps_left:
            return True
        self._steps_left -= steps
        try:
            return re.search(pattern, text) is not None
        except re.error:
            return True

    def _affords(self, *texts: str) -> bool:
        self._steps_left -= _STEPS_TO_COMPARE + _STEPS_TO_READ_A_CHARACTER * sum(map(len, texts))
        return self._steps_left >= 0


def _values(text: str, host: Host) -> Collection[str | None]:
    """What the text may stand for: None if it is not set, and nothing if we cannot tell."""
    node = host.like
    if not text.startswith("${"):
        return (text,)
    if text == "${node.datacenter}":
        return host.datacenters
    if text == "${node.class}":
        return () if host.node_class is None else (host.node_class,)
    if text == "${node.pool}":
        return (host.node_pool,)
    if node is None or (host.is_new and text.startswith(_VARYING + _UNIQUE)):
        return ()
    kind, _, key = text[2:].removesuffix("}").partition(".")
    own = {"unique.id": node.id, "unique.name": node.name}
    facts: Mapping[str, Mapping[str, str]] = {"attr": node.attributes, "meta": node.meta}
    return (facts.get(kind, own).get(key),)


def _holds(left: str | None, operand: str, right: str | None) -> bool:
    if operand in ("distinct_hosts", "distinct_property"):
        return True
    if operand in ("is_set", "is_not_set"):
        return (left is not None) == (operand == "is_set")
    if operand in ("!=", "not"):
        return left != right
    if left is None or right is None:
        return False
    if operand in _EQUAL:
        return left == right
    if operand in _ORDER:
        try:
            return bool(_ORDER[operand](float(left), float(right)))
        except ValueError:
            return bool(_ORDER[operand](left, right))
    if operand.startswith("set_contains"):
        has, wants = ({each.strip() for each in text.split(",")} for text in (left, right))
        return bool(has & wants) if operand == "set_contains_any" else wants <= has
    return True


def _glob(pattern: str, text: str) -> bool:
    first, *rest = pattern.split("*")
    if not rest or not text.startswith(first):
        return pattern == text
    text = text.removeprefix(first)
    for part in rest[:-1]:
        _, found, text = text.partition(part) if part else ("", "*", text)
        if not found:
            return False
    return text.endswith(rest[-1])
