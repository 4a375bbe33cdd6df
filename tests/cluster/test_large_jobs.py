"""What a job's author can make the judging of a node pool cost."""

import re

import pytest

from autoscaler.cluster import constraints, demand
from autoscaler.cluster.constraints import Host, Placement
from autoscaler.cluster.memory import Memory
from autoscaler.cluster.packing import Size, Work
from autoscaler.nomad.node_api import Constraint, Evaluation, Failures, GroupSpec, JobSpec, Node

META = {"long": "a" * 100, "rack": "r12"}
HOST = Host.of(Node(id="n", status="ready", scheduling_eligibility="eligible", meta=META))
HOLDS = Constraint(left="${meta.rack}", right="r12")
FAILS = Constraint(left="${meta.rack}", right="r13")


def why_not(*given):
    return Placement(JobSpec(id="j"), HOST).why_not(GroupSpec(name="g", constraints=given))


@pytest.fixture
def comparisons(monkeypatch):
    made, holds = [], constraints._holds
    monkeypatch.setattr(constraints, "_holds", lambda *given: made.append(1) or holds(*given))
    return made


@pytest.mark.parametrize(
    "pattern", [f"({'|' * 90})({'|' * 90})b", ".*.*.*b", "(a|a)" * 30 + "b", "(a*)*b"]
)
def test_a_pattern_with_too_many_ways_to_match_is_not_run(pattern):
    assert why_not(Constraint(left="${meta.long}", operand="regexp", right=pattern)) == ""


def test_costly_patterns_share_the_jobs_steps(monkeypatch):
    run, search = [], re.search
    monkeypatch.setattr(re, "search", lambda *given: run.append(given[0]) or search(*given))
    why_not(*[Constraint(left="${meta.long}", operand="regexp", right=".*a.*")] * 100)
    assert run.count(".*a.*") == 1


def test_thousands_of_constraints_are_judged_and_no_more(comparisons):
    assert why_not(*[HOLDS] * 2000, FAILS) == "it has the constraint ${meta.rack} = r13"
    comparisons.clear()
    assert why_not(*[HOLDS] * 100_000, FAILS) == ""
    assert len(comparisons) < 10_000


def test_a_reason_is_short_whatever_the_constraint():
    assert len(why_not(Constraint(left="${meta.rack}", right="x" * 100_000))) == 500


def test_the_jobs_own_constraints_are_judged_once_for_all_its_groups(comparisons):
    groups = tuple(GroupSpec(name=f"g{number}") for number in range(200))
    job = JobSpec(id="j", constraints=(HOLDS,) * 10, task_groups=groups)
    failed = {group.name: Failures() for group in groups}
    evaluation = Evaluation(id="e", job_id="j", status="blocked", failed=failed)
    assert len(list(demand.blocked_work(evaluation, job, None, (), HOST, None))) == 200
    assert len(comparisons) == 10


def test_only_so_many_of_one_jobs_blocked_allocations_are_packed():
    def blocked(job, group, count):
        work = Work(Size(1, 1), group=("default", job, group))
        return demand.Blocked(evaluation="e", work=work, count=count)

    waiting = [blocked("huge", "a", 10**6), blocked("huge", "b", 10**6), blocked("small", "a", 100)]
    assert demand.nodes_needed([], {}, {}, waiting, Size(100, 100), 0, ())[0] == 101


def test_a_group_that_no_policy_names_is_forgotten_unless_it_has_a_drain():
    memory = Memory("agent")
    for name in ("owned", "rehearsed", "gone", "draining"):
        memory.group(name)
    memory.group("draining").progress["node"] = object()
    for hour in range(26):
        memory.group("rehearsed")
        memory.forget_groups({"owned"}, hour * 3600)
    assert list(memory.groups) == ["owned", "rehearsed", "draining"]


def test_what_is_recalled_of_a_policy_holds_none_of_its_text():
    memory, config = Memory("agent"), {"node_class": "x" * 10_000}
    assert memory.policy(config) is memory.policy(dict(config))
    assert memory.demand(("cluster", config)) is not memory.demand(("other", config))
    assert len(repr(memory)) < 2000
