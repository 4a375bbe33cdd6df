"""A running agent keeps each jobspec in its namespace."""

import pytest
import trio

from autoscaler.agent.loading import Inputs
from autoscaler.cli.oneshot.explanation import explain
from autoscaler.config.variables import JobspecVariables
from autoscaler.events.redaction import Redactor
from tests.support.wire import answer
from tests.support.world import check, file_policy, policy, to_nomad

GRANT = 'policy {\n source "nomad" {\n namespace "default" { scale_namespaces = ["prod"] }\n}\n}'


def aimed_at_prod(world, **keys):
    world.metrics["load"] = 3
    target = [{"nomad-target": [{"Namespace": "prod", "Job": "shop"}]}]
    world.nomad.register("web", policy("load", target=target, cooldown="1s", **keys))
    return world.nomad.register("shop", namespace="prod", count=5)


async def test_a_jobspec_needs_a_grant_and_a_policy_file_does_not(world):
    shop, other = aimed_at_prod(world), world.nomad.register("other", namespace="prod")
    world.policy_file("other", file_policy("other", target='Namespace = "prod"'))
    agent = await world.start()
    await trio.sleep(30)
    assert (shop.desired, other.desired) == (5, 3)
    assert not world.wire.seen(lambda request: "shop" in request.path)
    assert 'scale_namespaces = ["prod"]' in world.complaints("is not run")[0]["error"]
    assert (await world.shown("default/web"))["state"] == "invalid"

    world.configure(GRANT)
    await agent.reload()
    await trio.sleep(30)
    assert shop.desired == 3


@pytest.mark.parametrize("as_last_good_version", [False, True])
async def test_a_withdrawn_grant_stops_the_policy_even_if_nomad_is_down(
    world, as_last_good_version
):
    shop = aimed_at_prod(world)
    agent = await world.start(GRANT)
    await trio.sleep(30)
    if as_last_good_version:
        world.nomad.register("web", policy("load", cooldown="soon"))
        await trio.sleep(30)
    assert (shop.desired, world.metric("policy.total_num")) == (3, 1)

    until = trio.current_time() + 20
    world.wire.inject(answer(500), lambda request: to_nomad(request) and request.time < until)
    world.configure("")
    await agent.reload()
    world.metrics["load"] = 7
    await trio.sleep(1)
    assert world.metric("policy.total_num") == 0
    await trio.sleep(120)
    assert (shop.desired, world.metric("policy.total_num")) == (3, 0)


@pytest.mark.parametrize(
    "name", ["shop/scale?namespace=prod&", "shop#", "../shop@prod", "..", "%2Fx%3Fnamespace=prod"]
)
async def test_no_name_of_a_job_changes_the_namespace_of_a_request(world, name):
    world.nomad.register(name)
    by_nomad = check(f"taskgroup_avg_cpu/app/{name}@default", source="nomad-apm")
    world.nomad.register("web", policy(by_nomad, target=[{"nomad-target": [{"Job": name}]}]))
    await world.start()
    await trio.sleep(30)
    assert world.wire.seen(lambda request: request.path == f"/v1/job/{name}/allocations")
    asked = {v for r in world.wire.seen(to_nomad) for key, v in r.query if key == "namespace"}
    assert asked == {"default"}


async def test_explain_reads_nothing_for_a_policy_that_lacks_its_grant(world):
    aimed_at_prod(world)
    inputs = Inputs(paths=[str(world.directory)])
    (found,) = await explain(
        "default/web/app", JobspecVariables(), inputs, world.host(), Redactor()
    )
    assert found.state == "invalid"
    assert not world.wire.seen(lambda request: "shop" in request.path)
