"""The plan's route, from any agent, and the plan with no agent."""

import jsonschema
import trio

from autoscaler.agent.loading import Inputs
from autoscaler.api.plan.views import PlanRequest
from autoscaler.cli.oneshot import planning
from autoscaler.clouds.node_group import MachineType
from autoscaler.events.redaction import Redactor
from autoscaler.runtime.pauses import pause_key
from autoscaler.sdk import PluginError
from tests.support.idle_cloud import CONFIG, IdleCloud, fixed_group
from tests.support.wire import refuse
from tests.support.world import policy

NAMES = [f"g{number}" for number in range(6)]


def six_groups(world):
    IdleCloud(world, **dict.fromkeys(NAMES, 2))
    world.policy_file("all", "".join(fixed_group(name, 2, node_price=0.5) for name in NAMES))


async def two_agents(world, shards):
    six_groups(world)
    config = f"{CONFIG}high_availability {{\nenabled = true\nshards = {shards}\n}}"
    first = await world.start_another(config, port=8081)
    await trio.sleep(5)
    second = await world.start_another(config, port=8082)
    await trio.sleep(180)
    return first, second


async def test_it_has_only_node_groups_as_described_and_is_guarded(world):
    six_groups(world)
    world.policy_file("broken", "scaling {")
    world.metrics["load"] = 1
    world.nomad.register("web", policy("load"))
    await world.start(CONFIG)
    await trio.sleep(20)
    plan, description = [(await world.get(e)).json() for e in ("/v1/plan", "/v1/openapi.json")]
    assert ([each["name"] for each in plan["groups"]], plan["totals"]["hourly"]) == (NAMES, 6)
    assert plan["gaps"][0].startswith("broken.hcl is invalid, and left out")
    jsonschema.validate(plan, {"$ref": "#/components/schemas/Plan", **description})
    assert (await world.get("/v1/plan", client="10.0.0.7")).status_code == 403
    assert "nodes takes summary, all" in (await world.get("/v1/plan?nodes=x")).json()["error"]


async def test_a_policy_that_is_left_out_keeps_its_secrets(world, monkeypatch):
    def identify(self, config):
        raise PluginError(f"{config['aws_secret_access_key']} is no key")

    IdleCloud(world, g=1)
    monkeypatch.setattr(IdleCloud, "identify", identify)
    world.policy_file("g", fixed_group("g", 1, aws_secret_access_key="hunter2hunter2"))
    await world.start(CONFIG)
    await trio.sleep(20)
    (gap,) = (await world.get("/v1/plan")).json()["gaps"]
    assert gap.endswith("is no key")
    assert "hunter2" not in gap


async def test_a_standby_gives_the_leaders_plan_or_says_that_it_cannot(world):
    _, standby = await two_agents(world, shards=1)
    plan = (await world.get("/v1/plan", agent=standby)).json()
    assert (plan["agent"]["role"], plan["totals"]["hourly"], plan["gaps"]) == ("standby", 6, [])
    world.wire.inject(refuse, lambda request: request.server.endswith(":8081"))
    plan = (await world.get("/v1/plan", agent=standby)).json()
    assert (plan["totals"]["hourly"], plan["totals"]["unread"]) == (None, NAMES)
    assert "cannot be asked" in plan["gaps"][0]


async def test_with_shards_each_agent_answers_for_all(world):
    for agent in await two_agents(world, shards=4):
        own = (await world.get("/v1/plan?scope=local", agent=agent)).json()
        assert 0 < len(own["totals"]["unread"]) < 6
        plan = (await world.get("/v1/plan", agent=agent)).json()
        assert (len(plan["groups"]), plan["totals"]["hourly"], plan["gaps"]) == (6, 6, [])


async def test_a_looked_up_price_counts_where_none_is_written(world):
    IdleCloud(world, a=1, b=1)
    world.policy_file("all", fixed_group("a", 1) + fixed_group("b", 1, node_price=2))
    await world.start(CONFIG, durable=True)
    await trio.sleep(20)
    for known in world.agent.state.plugins.groups_state.groups.values():
        known.machine_type = MachineType(price=0.5)
    await trio.sleep(30)
    assert [e["price"] for e in (await world.get("/v1/plan")).json()["groups"]] == [0.5, 2]
    costs = (await world.get("/v1/report")).json()["costs"]
    assert [(e["name"], e["price"]) for e in costs["groups"]] == [("b", 2), ("a", 0.5)]


async def test_with_no_agent_a_pause_and_a_freeze_are_said_to_hold_changes_back(world):
    IdleCloud(world, few=1, many=3)
    world.policy_file("all", fixed_group("few", 2) + fixed_group("many", 2))
    world.configure(CONFIG + "disruption_budget { nodes = 0 }")
    world.pause(pause_key("file", "few"), reason="an upgrade")
    inputs = Inputs(paths=[str(world.directory)])
    few, many = (await planning.plan(PlanRequest(), inputs, world.host(), Redactor())).groups
    assert (few.buy, "an upgrade" in few.held[0]) == (1, True)
    assert "freezes scale-in" in many.held[-1]


async def test_with_no_agent_it_writes_nothing_and_a_cloud_that_is_down_hides_no_other(world):
    cloud = IdleCloud(world, up=1)
    groups = fixed_group("up", 3, node_price=0.5), fixed_group("down", 1, node_price=9)
    world.policy_file("all", "".join(groups) + fixed_group("wrong", 1, node_price="cheap"))
    world.configure(CONFIG)
    inputs = Inputs(paths=[str(world.directory)])
    plan = await planning.plan(PlanRequest(), inputs, world.host(), Redactor())
    down, up = plan.groups
    assert (up.hourly, up.hourly_after, plan.totals.unread) == (0.5, 1.5, ("down",))
    assert "the cloud is down" in down.held[0]
    assert plan.gaps[0].startswith("wrong is invalid")
    assert (cloud.sizes, world.wire.seen(lambda request: request.method != "GET")) == (
        {"up": 1},
        [],
    )
