import pytest

from autoscaler.config.node_groups import GroupSettings, NodeFilter, Shape
from autoscaler.config.nomad_query import parse_query
from autoscaler.config.validate import validate
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sdk import PluginError
from tests.sim.pools import NODES_NEEDED, policy

BY_USE = 'query = "percentage-allocated_cpu"\nstrategy "target-value" { target = 70 }'


@pytest.fixture
def check(tmp_path):
    def check(*texts):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.hcl").write_text(text)
        report = validate([str(tmp_path)], BUILT_IN)
        return report.policies, [str(each).removeprefix(f"{tmp_path}/") for each in report.problems]

    return check


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"node_class": ""}, "node_class must not be empty"),
        ({"node_selector_strategy": "least-busy"}, 'did you mean "least_busy"?'),
        ({"node_selector_strategy": "empty,"}, "and not ''"),
        ({"node_drain_deadline": "15"}, 'did you mean "15s"?'),
        ({"node_drain_grace": "-1s"}, "must not be negative"),
        ({"node_drain_max_parallel": 0}, "must be at least 1"),
        ({"node_drain_check_fit": "yes"}, "must be true or false"),
        ({"node_cpu": 4000}, "node_memory is required"),
        ({"aws_asg_name": ""}, "aws_asg_name is required"),
        ({"settle_timeout": "soon"}, "must be a duration"),
        ({"dry_run": "true"}, "would really scale"),
    ],
)
def test_a_bad_key_is_one_error_with_its_line(check, keys, message):
    text = policy(**keys)
    policies, (problem,) = check(text)
    line = int(problem.split(":")[1])
    assert (policies, " error: " in problem, message in problem) == ([], True, True)
    assert "node_cpu" in keys or next(iter(keys)) in text.splitlines()[line - 1]


def test_a_pool_key_is_required(check):
    _, (problem,) = check(policy().replace('node_class = "w"', ""))
    assert "node_class, datacenter or node_pool is required" in problem


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"node_purg": "true"}, 'did you mean "node_purge"?'),
        ({"node_purge": "yes"}, "nothing is purged"),
    ],
)
def test_what_nomad_autoscaler_lets_pass_is_a_warning(check, keys, message):
    policies, (problem,) = check(policy(**keys))
    assert (len(policies), " warning: " in problem, message in problem) == (1, True, True)


def test_selectors_may_be_a_list(check):
    text = policy(node_selector_strategy="X").replace('"X"', '["empty", "least_busy"]')
    (found,), _ = check(text)
    assert GroupSettings.parse(found.target_config).selectors == ("empty", "least_busy")


def test_only_a_policy_that_sees_demand_may_go_to_zero(check):
    assert [each.min for each in check(policy(check=BY_USE))[0]] == [1]
    policies, (problem,) = check(policy(check=NODES_NEEDED))
    assert (policies[0].min, "set node_cpu and node_memory" in problem) == (0, True)
    assert check(policy(check=NODES_NEEDED, node_cpu=1, node_memory=1))[1] == []


def test_two_policies_on_one_group_get_a_warning(check):
    _, (problem,) = check(policy(), policy("other", aws_asg_name="w"))
    assert "has the same target" in problem


def test_a_cloud_targets_config_is_checked(check):
    config = 'target "g" {\ndriver = "gce-mig"\nconfig = {\nzon = "a"\nretry_attempts = "x"\n}\n}'
    warning, error = check(config)[1]
    assert ("0.hcl:4" in warning, 'did you mean "zone"?' in warning) == (True, True)
    assert error.startswith("0.hcl:5: error")


@pytest.mark.parametrize(
    ("text", "pool"),
    [
        ("nodes_needed", NodeFilter(node_class="w")),
        ("node_percentage-allocated_cpu/big/class", NodeFilter(node_class="big")),
        (
            "node_percentage-allocated_cpu/datacenter=a%2Cb+c,node_pool=x/y",
            NodeFilter(datacenter="a,b c", node_pool="x/y"),
        ),
        ("nodes_needed/node_pool=p", NodeFilter(node_pool="p")),
    ],
)
def test_node_queries(text, pool):
    target = {"Job": "j", "Group": "g", "node_class": "w", "node_cpu": "1", "node_memory": "2"}
    asked = parse_query(text, target)
    assert (asked.node_filter, asked.shape) == (pool, Shape(cpu=1, memory=2, cores=0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes-needed", 'did you mean "nodes_needed"?'),
        ("nodes_needed/class=w", "is not of the form"),
        ("nodes_needed/node_class=", "must not be empty"),
        ("nodes_needed/node_class=a,node_class=b", "given twice"),
        ("node_percentage-allocated_cpu/w", "is not of the form"),
    ],
)
def test_bad_node_queries(text, message):
    with pytest.raises(PluginError) as raised:
        parse_query(text, {"node_class": "w"})
    assert message in str(raised.value)


def on_cloud(driver, name="w", **keys):
    return policy(name, **keys).replace("aws-asg", driver).replace(f'aws_asg_name = "{name}"', "")


def test_only_an_ibm_policy_may_name_no_pool_and_is_told_that_it_only_grows(check):
    ibm = on_cloud("ibmcloud-ig", instance_group_id="r006-1", api_key="k")
    azure = on_cloud("azure-vmss", resource_group="g", vm_scale_set="s")
    assert check(ibm)[1] == check(azure)[1] == []

    policies, (problem,) = check(ibm.replace('node_class = "w"', ""))
    assert (len(policies), " warning: " in problem, "only grows" in problem) == (1, 1, 1)
    for text in azure.replace('node_class = "w"', ""), ibm.replace('class = "w"', 'class = ""'):
        policies, (problem,) = check(text)
        assert (policies, " error: " in problem) == ([], True)


@pytest.mark.parametrize(
    ("driver", "key", "rest"),
    [
        ("azure-vmss", "vm_scale_set", {"resource_group": "g"}),
        ("azure-vmss", "resource_group", {"vm_scale_set": "s"}),
        ("ibmcloud-ig", "instance_group_id", {}),
    ],
)
def test_policies_are_rivals_only_on_the_same_group(check, driver, key, rest):
    first = on_cloud(driver, "a", **rest, **{key: "one"})
    assert check(first, on_cloud(driver, "b", **rest, **{key: "two"}))[1] == []
    (problem,) = check(first, on_cloud(driver, "b", **rest, **{key: "one"}))[1]
    assert "same target" in problem
