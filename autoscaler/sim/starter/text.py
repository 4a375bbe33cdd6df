"""The text of a first scenario: a load that rises and falls, for every policy of one file."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from attrs import define, field

from autoscaler.config import files
from autoscaler.config.file_kinds import kind_of
from autoscaler.config.hcl.writing import Literal, aligned, literal, nested, quoted
from autoscaler.config.node_groups import CLASSLESS, NODE_FILTER_KEYS, Shape
from autoscaler.config.nomad_query import GroupQuery, NodeQuery, parse_query
from autoscaler.config.problems import Place, Problems, UnreadableFile
from autoscaler.config.reader import Dialect, Reader
from autoscaler.config.variables import JobspecVariables
from autoscaler.decide.policy import Check, Policy
from autoscaler.decide.strategies import RULES, Rule
from autoscaler.sim.nomad.jobs import GroupKey
from autoscaler.sim.scenario import setups
from autoscaler.sim.scenario.model import Setup, target_of
from autoscaler.sim.scenario.reader import FORMAT_VERSION
from autoscaler.sim.scenario.services import answer_key
from autoscaler.sim.starter import tasks
from autoscaler.sim.starter.metrics import AIMED_AT, CAPACITY, guess
from autoscaler.sim.starter.timing import Timing, timing_for
from autoscaler.text.duration import format_duration

_KEY_FOR = {"jobspec": "jobs", "policy file": "policies"}
_NODE = 4000


@define
class _Target:
    """A task group or a node group, with the queries that it has to answer."""

    key: GroupKey
    policies: Sequence[Policy]
    name: str = ""
    answers: dict[object, list[Check]] = field(factory=dict)
    node_queries: list[NodeQuery] = field(factory=list)

    @property
    def is_pool(self) -> bool:
        return not self.key[0]

    @property
    def low(self) -> int:
        return max([1, *(each.min for each in self.policies)])

    @property
    def peak(self) -> int:
        """Small, so that it runs at once whatever the max is."""
        wanted = self.low + min(max(self.low, 5), 20)
        return max(min([wanted, *(each.max for each in self.policies)]), self.low)


def first_scenario(
    source: str, configs: Sequence[str], path: str, variables: JobspecVariables, problems: Problems
) -> str | None:
    """The text to save at `path`, or None if there are errors."""
    try:
        if (kind := kind_of(files.read_document(source, variables))) not in _KEY_FOR:
            problems.error(Place(source), "this is neither a jobspec nor a policy file")
            return None
        paths = {_KEY_FOR[kind]: _listed([source], path)}
        paths |= {"config": _listed(configs, path)} if configs else {}
        top = files.parse_document("\n".join(aligned(paths)).encode(), path)
    except UnreadableFile as error:
        problems.add(error.problem)
        return None
    reader, written = Reader(top, problems, Dialect.HCL), setups.Written(variables=variables)
    written, _ = setups.with_jobs(
        setups.with_policies(setups.with_config(written, reader), reader), reader
    )
    setup = setups.settle(written, problems)
    if not problems.errors:
        problems.add(*variables.undeclared())
    if not (setup.policies or setup.sizing or problems.errors):
        problems.error(Place(source), "it has no enabled policy that the simulator can run")
    if problems.errors:
        return None
    return "\n\n".join("\n".join(part) for part in _parts(setup, paths)) + "\n"


def _listed(names: Sequence[str], scenario: str) -> str:
    """A scenario's paths are relative to it. Its `..` is taken after any links are followed."""
    home = Path(scenario).parent.resolve()
    found = (os.path.relpath(Path(n).parent.resolve() / Path(n).name, home) for n in names)
    return f"[{', '.join(map(quoted, found))}]"


def _parts(setup: Setup, paths: Mapping[str, str]) -> Iterator[Sequence[str]]:
    timing, targets = timing_for([*setup.policies, *setup.sizing]), _targets(setup)
    story = "the load is low, rises to a peak, and falls again"
    yield [
        f"# A first scenario, in which {story if setup.policies else 'tasks use little'}.",
        "# Its figures are guesses that make each policy act. Put in your own to judge one.",
    ]
    head = {"version": str(FORMAT_VERSION), "duration": quoted(format_duration(timing.duration))}
    if timing.start:
        head["start"] = f'"{timing.start:%Y-%m-%dT%H:%M:%SZ}" # a schedule opens as the load rises'
    yield [
        *aligned({**head, **paths}),
        *(f"# To try the schedule {quoted(each.start)}, change start." for each in timing.closed),
    ]
    yield from tasks.missing_jobs(setup)
    for target in targets:
        yield from (
            _pool(target, setup, timing) if target.is_pool else [_service(target, setup, timing)]
        )
    pools = [each.policies[0].target_config for each in targets if each.is_pool]
    if len(targets) > len(pools) > 0:
        yield [
            "# Once there is a pool, every allocation needs a node. No policy scales these.",
            *_block(
                f"pool {quoted(_unused('services', targets))}",
                {"datacenter": "services", "count": 3, "cpu": 64_000, "memory": 256_000},
            ),
        ]
    yield from tasks.opt_in(setup)
    if setup.policies:
        which = {"pool" if targets[0].is_pool else "service": targets[0].name}
        expect = _block('expect "it keeps up"', {**which, "time_short": "<= 5m"})
        yield ["# To fail the run, as in CI, when the policy is too slow:", *_commented(expect)]
    outage = {"on": "metrics", "at": format_duration(2 * timing.phase), "lasts": "10m"}
    yield ["# To see what it does without metrics:", *_commented(_block('fault "refuse"', outage))]


def _targets(setup: Setup) -> list[_Target]:
    found = {key: _Target(key, policies) for key, policies in setup.by_target.items()}
    owners: dict[object, _Target] = {}
    for policy in setup.policies:
        own = found[target_of(policy)]
        for check in policy.checks:
            if check.query is None:
                continue
            by_nomad = setup.config.apm[check.source].driver == "nomad-apm"
            asked = parse_query(check.query, policy.target_config) if by_nomad else None
            if isinstance(asked, NodeQuery):
                own.node_queries.append(asked)
                continue
            owner = own
            if isinstance(asked, GroupQuery):
                key = (asked.namespace, asked.job, asked.group)
                owner = found.setdefault(key, _Target(key, ()))
            # A query has one answer, so the first target that asks it gives it.
            answer = answer_key(check, asked)
            owners.setdefault(answer, owner).answers.setdefault(answer, []).append(check)
    found |= {key: _Target(key, ()) for key in tasks.sized_groups(setup) if key not in found}
    targets = list(found.values())
    for target in targets:
        namespace, job, group = target.key
        is_alone = sum(each.key[1] == job for each in targets) == 1
        target.name = _unused(job if namespace and is_alone else group, targets)
    return targets


def _unused(name: str, targets: Sequence[_Target]) -> str:
    taken = {each.name for each in targets}
    names = (name, *(f"{name}-{number}" for number in range(2, len(targets) + 2)))
    return next(each for each in names if each not in taken)


def _service(target: _Target, setup: Setup, timing: Timing) -> list[str]:
    namespace, job, group = target.key
    head, sized = f"service {quoted(target.name)}", tasks.task_blocks(target.key, setup)
    which = _attributes({"namespace": namespace, "job": job, "group": group})
    if not (target.policies or target.answers):
        return nested(head, which, *sized)
    return nested(
        head,
        which,
        aligned(
            {
                "count": f"{target.low} # at the start",
                "capacity": f"{CAPACITY} # the load that one instance can take, in any unit",
                "startup": '"30s" # from scaling up to serving',
            }
        ),
        _load(target, timing),
        *_metrics(target, setup),
        *sized,
    )


def _pool(target: _Target, setup: Setup, timing: Timing) -> Iterator[list[str]]:
    config = target.policies[0].target_config
    shape = next((q.shape for q in target.node_queries if q.shape.cpu), Shape.parse(config))
    cpu, memory = shape.cpu or _NODE, shape.memory or _NODE
    keys = {
        "group": quoted(target.key[2]),
        "count": f"{target.low} # nodes at the start",
        "cpu": f"{cpu} # MHz of each node",
        "memory": f"{memory} # MB of each node",
        "startup": '"2m" # from launch to joining Nomad',
    }
    if target.answers:
        keys["capacity"] = f"{CAPACITY} # the load that one node can take, in any unit"
    # The policy's filter may be wider than a query's, and the nodes have to match both.
    filters = [
        {key: getattr(q.node_filter, key) for key in NODE_FILTER_KEYS} for q in target.node_queries
    ]
    where = {k: each[k] for each in (*filters, config) for k in NODE_FILTER_KEYS if each.get(k)}
    load = _load(target, timing) if target.answers else []
    yield nested(
        f"pool {quoted(target.name)}",
        aligned(keys),
        _attributes(where),
        load,
        *_metrics(target, setup),
    )
    if target.answers and not target.node_queries:
        return
    if where.get("node_class") == CLASSLESS:
        del where["node_class"]
    # Five fill a node, with room for what it keeps for itself.
    size = {"cpu": max(cpu * 19 // 100, 1), "memory": max(memory * 19 // 100, 1), **where}
    steady = _block(f"work {quoted(f'{target.name}-steady')}", {"count": 2 * target.low, **size})
    yield ["# Work that is always there. The simulated nodes answer nomad-apm's queries.", *steady]
    span = {"at": format_duration(timing.phase), "lasts": format_duration(2 * timing.phase)}
    count = max(math.ceil(3.5 * target.peak), 5 * target.low + 1) - 2 * target.low
    peak = _block(f"work {quoted(f'{target.name}-peak')}", {"count": count, **size, **span})
    yield ["# More than the first nodes can hold.", *peak]


def _load(target: _Target, timing: Timing) -> list[str]:
    # Low enough for a threshold to shrink on, when the load is back and few instances are left.
    base, peak = target.low * AIMED_AT // 2, target.peak * (AIMED_AT + CAPACITY) // 2
    over = format_duration(timing.phase / 4)
    return nested(
        "load",
        [f'base = {base} # or replay your own traffic: trace {{ file = "load.csv" }}'],
        _block("ramp", {"at": format_duration(timing.phase), "over": over, "to": peak}),
        _block("ramp", {"at": format_duration(3 * timing.phase), "over": over, "to": base}),
    )


def _metrics(target: _Target, setup: Setup) -> Iterator[list[str]]:
    own = [check for policy in target.policies for check in policy.checks if check.query]
    for checks in target.answers.values():
        found = guess([_rule(check, setup) for check in checks], target.low, target.peak)
        keys: dict[str, Literal] = {"measures": found.measures}
        keys |= {"scale": float(f"{found.scale:.4g}")} if found.scale != 1 else {}
        keys |= {"max": float(f"{found.max:.6g}")} if found.max else {}
        for query, check in {each.query: each for each in reversed(checks)}.items():
            # A name is enough where it leads to this query alone, and stays right if that changes.
            is_named = {each.query for each in own if each.name == check.name} == {query}
            named = keys if is_named else {**keys, "query": query or ""}
            yield [f"# Taken to be {found.why}.", *_block(f"metric {quoted(check.name)}", named)]


def _rule(check: Check, setup: Setup) -> Rule:
    return RULES[setup.config.strategy[check.strategy].driver].parse(check.strategy_config)


def _block(head: str, keys: Mapping[str, Literal]) -> list[str]:
    return nested(head, _attributes(keys))


def _attributes(keys: Mapping[str, Literal]) -> list[str]:
    return aligned({key: literal(value) for key, value in keys.items()})


def _commented(lines: Sequence[str]) -> list[str]:
    return [f"# {line}" for line in lines]
