"""Where the simulated Nomad places work, and what its API says of that."""

import pytest

from autoscaler.sim.nomad.constraints import holds
from autoscaler.sim.nomad.server import NODES
from tests.sim.pools import event, expect, work
from tests.sim.scenarios import read
from tests.sim.unattended import ask, node, play, request, seen

ZONE = "attr.platform.aws.placement.availability-zone"
CLUSTER = """
pool "w" {
  count       = 3
  zones       = ["a", "b"]
  disk        = 1000
  max_allocs  = 4
  drivers     = ["exec"]
  csi_plugins = ["ebs"]
  devices     = { "nvidia/gpu/T4" = 2 }
  meta        = { rack = "r1" }
  node "3" {
    meta         = { rack = "r2", db = "1.9.2" }
    host_volumes = ["data"]
    protected    = true
  }
}
"""


def job(*lines):
    return '\nwork "j" {\n' + "\n".join(lines) + "\n}"


def rule(attribute, operator, value=None):
    given = "" if value is None else f'value = "{value}"'
    return f'constraint {{\nattribute = "{attribute}"\noperator = "{operator}"\n{given}\n}}'


def placement(world):
    counts = [len(each.allocations) for each in world.pools["w"].nodes]
    why = set()
    for each in ask(world, "/v1/evaluations"):
        metrics = each["FailedTGAllocs"]["work"]
        why |= {*(metrics["ConstraintFiltered"] or ()), *(metrics["DimensionExhausted"] or ())}
    return counts, why


@pytest.mark.parametrize(
    ("lines", "counts", "why"),
    [
        (["count = 13"], [4, 4, 4], {"max allocation exceeded"}),
        (["count = 4", "disk = 600"], [1, 1, 1], {"disk"}),
        (["count = 4", "port = 80"], [1, 1, 1], {"network: reserved port collision"}),
        (["count = 7", "devices = { gpu = 1 }"], [2, 2, 2], {"devices: no devices match request"}),
        (['devices = { "nvidia/gpu" = 3 }'], [0, 0, 0], {"missing devices"}),
        (['devices = { "amd/gpu" = 1 }'], [0, 0, 0], {"missing devices"}),
        (['driver = "docker"'], [0, 0, 0], {"missing drivers"}),
        (['driver = "exec"'], [1, 0, 0], set()),
        (['host_volume = "data"'], [0, 0, 1], set()),
        (['host_volume = "logs"'], [0, 0, 0], {"missing compatible host volumes"}),
        (['csi_volume = "v"', 'csi_zone = "b"'], [0, 1, 0], set()),
        (['csi_volume = "v"', 'csi_zone = "c"'], [0, 0, 0], {"did not meet topology requirement"}),
        (["count = 4", f'spread = "{ZONE}"'], [2, 2, 0], set()),
        (["count = 2", 'spread = "$${meta.none}"'], [2, 0, 0], set()),
        ([rule(ZONE, "=", "b")], [0, 1, 0], set()),
        ([rule("node.unique.name", "regexp", "-[23]")], [0, 1, 0], set()),
        ([rule("meta.db", "is_set")], [0, 0, 1], set()),
        ([rule("meta.db", "version", "> 1.10")], [0, 0, 0], {"${meta.db} version > 1.10"}),
        (["count = 4", rule("meta.rack", "distinct_property", 2)], [2, 0, 2], set()),
        (
            ["count = 2", rule("meta.db", "distinct_property")],
            [0, 0, 1],
            {
                'missing property "${meta.db}"',
                "distinct_property: ${meta.db}=1.9.2 used by 1 allocs",
            },
        ),
    ],
)
def test_work_goes_only_where_it_may(lines, counts, why):
    assert seen(CLUSTER + job(*lines), placement) == (counts, why)


@pytest.mark.parametrize(
    ("left", "operand", "right", "expected"),
    [
        (None, "!=", "a", True),
        (None, "=", None, False),
        (None, "is_not_set", "", True),
        ("9", "<", "10", True),
        ("9.5", "<", "10", True),
        ("9x", "<", "10x", False),
        ("a, b", "set_contains", "b,a", True),
        ("a", "set_contains_all", "b,a", False),
        ("a", "set_contains_any", "b,a", True),
        ("1.10", "version", ">= 1.9, < 2", True),
        ("1.2", "version", "1.2.0", True),
        ("1.9.0", "version", "~> 1.2", True),
        ("1.3.0", "version", "~> 1.2.1", False),
        ("1.3.0-beta1", "version", ">= 0.6", False),
        ("1.3.0-beta1", "semver", ">= 0.6", True),
        ("1.3.0-beta1", "semver", ">= 1.3.0", False),
        ("linux", "version", ">= 1", False),
        ("a", "resembles", "a", False),
    ],
)
def test_operators(left, operand, right, expected):
    assert holds(operand, left, right) is expected


def test_the_list_of_nodes_leaves_out_what_nomads_does():
    def look(world):
        return ask(world, "/v1/nodes")[2], ask(world, f"/v1/node/{node(world, 3).id}")

    stub, full = seen(CLUSTER, look)
    assert stub["Drivers"]["docker"] == {"Detected": False, "Healthy": False}
    assert (list(stub["HostVolumes"]), stub["NodeResources"]["Disk"]) == (
        ["data"],
        {"DiskMB": 1000},
    )
    (gpu,) = stub["NodeResources"]["Devices"]
    assert (gpu["Vendor"], gpu["Type"], gpu["Name"], len(gpu["Instances"])) == (
        "nvidia",
        "gpu",
        "T4",
        2,
    )
    assert {"Attributes", "Meta", "CSINodePlugins", "NodeMaxAllocs"} <= full.keys() - stub.keys()
    topology = full["CSINodePlugins"]["ebs"]["NodeInfo"]["AccessibleTopology"]
    assert [*topology["Segments"].values()] == [full["Attributes"][ZONE[5:]]] == ["a"]


def test_an_allocation_shows_what_it_holds_and_keeps_its_name_when_it_moves():
    text = CLUSTER + job("count = 2", "port = 80", "disk = 7", "devices = { gpu = 2 }")
    moved = event("node", "6s", do="drain", node=1)
    found = seen(text + moved, lambda world: ask(world, "/v1/allocations"), at=10)
    assert [each["Name"] for each in found] == ["j.work[1]", "j.work[0]"]
    assert found[1]["CreateTime"] - found[0]["CreateTime"] == pytest.approx(6.1e9, rel=1e-3)
    assert found[1]["ModifyIndex"] > found[1]["CreateIndex"]
    held = found[0]["AllocatedResources"]
    assert (held["Shared"]["DiskMB"], held["Shared"]["Ports"][0]["Value"]) == (7, 80)
    assert len(held["Tasks"]["task"]["Devices"][0]["DeviceIDs"]) == 2


def test_a_namespaces_own_rule_replaces_the_wildcards():
    def look(world):
        world.nomad.tokens["t"] = {"*": "read", "default": "deny", NODES: "read"}
        (policy,) = ask(world, "/v1/acl/policies", token="t")
        rules = ask(world, f"/v1/acl/policy/{policy['Name']}", token="t")["RulesJSON"]
        return (
            [each["Name"] for each in rules["Namespaces"]],
            ask(world, "/v1/namespaces", token="t"),
            [ask(world, "/v1/evaluations", token="t", namespace=n) for n in ("default", "shop")],
        )

    found = seen(CLUSTER + job('namespace = "shop"'), look)
    assert found == (["*", "default"], [{"Name": "shop"}], [403, []])


def test_without_tokens_acls_are_off():
    def look(world):
        tokens, world.nomad.tokens = world.nomad.tokens, {}
        found = ask(world, "/v1/acl/policies"), len(ask(world, "/v1/nodes"))
        world.nomad.tokens = tokens
        return found

    assert seen(CLUSTER, look) == (400, 3)


def test_a_plan_is_a_read_that_is_refused_or_says_what_finds_no_room():
    def look(world):
        assert ask(world, "/v1/job/j/plan", {}) == 403
        world.nomad.answers_plans = True
        spec = ask(world, "/v1/job/j")
        too_many = spec | {"TaskGroups": [spec["TaskGroups"][0] | {"Count": 1000}]}
        plans = (ask(world, "/v1/job/j/plan", {"Job": each}) for each in (spec, too_many))
        call = world._classify(request(world, "/v1/job/j/plan", {}))
        return call.kind, [list(each["FailedTGAllocs"] or ()) for each in plans]

    assert seen(CLUSTER + job(), look) == ("job", [[], ["work"]])


def test_the_runs_of_a_stream_overlap_and_end():
    def running(world):
        return len(ask(world, "/v1/allocations")), len(world.state.jobs)

    text = CLUSTER + work("j", type="batch", lasts="25s", every="10s", until="5m")
    assert seen(text, running, at=201) == (3, 4)
    assert seen(text, running, at=330)[0] == 0


@pytest.mark.parametrize(
    ("lines", "needed"),
    [
        (["count = 5", "port = 80"], 5),
        (["count = 7", "devices = { gpu = 1 }"], 4),
        (["count = 9"], 3),
    ],
)
def test_the_nodes_needed_allow_for_more_than_size(lines, needed):
    assert seen(CLUSTER + job(*lines), lambda world: world.pools["w"].load(0)) == needed


def zones(world):
    return {each.id: each.zone for each in world.pools["w"].describe().instances}


@pytest.mark.parametrize(
    ("key", "left"),
    [
        ("", {"w-1": "a", "w-3": "a", "w-4": "b"}),
        ("rebalances = false", {"w-1": "a", "w-2": "a", "w-3": "a"}),
        ("quota = 3", {"w-1": "a", "w-2": "a", "w-3": "a"}),
    ],
)
def test_the_cloud_evens_out_its_zones_and_spares_what_is_protected(key, left):
    in_a = "".join(f'node "{n}" {{\nzone = "a"\nprotected = {n == 1}\n}}\n' for n in (1, 2, 3))
    text = f'pool "w" {{\ncount = 3\nzones = ["a", "b"]\n{key}\n{in_a.lower()}}}'
    assert seen(text, zones, at=600) == left


def test_a_cloud_like_ibms_ends_its_oldest_whichever_is_named():
    text = 'pool "w" {\ncount = 2\noldest_first = true\n}'
    _, world = play(text, {5: lambda world: world.pools["w"].remove("w-2", 5)}, "1m")
    assert (list(world.pools["w"].machines), world.pools["w"].describe().oldest_first) == (
        ["w-2"],
        True,
    )


def test_only_nodes_launched_from_a_bad_image_die():
    text = 'pool "w" {\ncount = 1\nstartup = "10s"\ndies_after = "1m"\n}'
    text += event("cloud", "0s", min=2) + event("cloud", "1s", min=3, dies_after="0s")
    text += expect("20s", until="80s", running=3) + expect("100s", running=2)
    assert play(text, duration="3m")[0].passed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('pool "x" { zones = ["a", "a"] }', "has a name twice"),
        ('pool "x" { drivers = "exec,docker" }', "must be a list of names"),
        ('pool "x" { rebalances = true }', "needs at least two zones"),
        ('pool "x" { devices = { gpu = 1 } }', 'must be like "nvidia/gpu/T4"'),
        ('pool "x" {\nnode "0" {}\n}', "counted from 1"),
        ('pool "x" {\nnode "1" {}\nnode "1" {}\n}', "the same number"),
        ('pool "x" {\nnode "1" { zone = "a" }\n}', "the pool has no zones"),
        ('pool "x" {\nzones = ["a"]\nnode "1" { zone = "b" }\n}', 'zone must be "a"'),
        (job(rule("rack", "=", "a")), "attribute must be attr.<name>"),
        (job(rule("meta.a", "regex", "a")), 'did you mean "regexp"?'),
        (job(rule("meta.a", "regexp", "(")), "not a regular expression"),
        (job(rule("meta.a", "semver", "~> 1")), 'must be like ">= 1.2'),
        (job(rule("meta.a", "distinct_property", 0)), "at least 1"),
        (job(rule("meta.a", "=")), "value is required"),
        (job('every = "1m"'), 'needs type = "batch"'),
        (job('csi_zone = "a"'), "no effect without csi_volume"),
        (work("a", csi_volume="v") + work("b", csi_volume="v", csi_zone="a"), "another plugin"),
    ],
)
def test_a_bad_scenario_is_refused_with_its_place(text, message):
    scenario, (problem,) = read(f'duration = "1m"{CLUSTER}{text}')
    assert scenario is None
    assert message in problem
    assert "test.hcl:" in problem
