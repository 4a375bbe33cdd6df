"""A reload parses only what has changed."""

import os

import pytest
import trio

from autoscaler.config import catalog, files, policy_files
from autoscaler.nomad.client import PolicyList
from autoscaler.runtime import supervisor
from tests.support.wire import answer, edit
from tests.support.world import file_policy, is_list, policy


@pytest.fixture
def parsed(monkeypatch):
    names = []

    def watch(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: names.append(name) or real(*given))

    watch(files, "parse_document")
    watch(policy_files, "policies_in")
    watch(catalog, "parse_policy")
    watch(PolicyList, "stubs")
    return names


async def test_a_reload_with_no_change_parses_nothing(world, parsed):
    world.metrics["load"] = 1
    world.nomad.register("web")
    world.policy_file("web", file_policy("web"))
    job = world.nomad.register("api", policy("load"))
    agent = await world.start()
    await trio.sleep(20)
    assert set(parsed) == {"parse_document", "policies_in", "parse_policy", "stubs"}
    parsed.clear()
    lists, evaluations = len(world.wire.seen(is_list)), world.evaluations(job)
    assert (await agent.reload()).applied
    await trio.sleep(20)
    assert parsed == []
    assert len(world.wire.seen(is_list)) > lists
    assert world.evaluations(job) == evaluations + 2


async def test_an_edit_that_keeps_a_files_size_and_time_is_seen(world):
    world.metrics["load"] = 50
    job = world.nomad.register("web")
    world.policy_file("web", file_policy("web", high=3))
    agent, path = await world.start(), world.policies / "web.hcl"
    await trio.sleep(20)
    before = path.stat()
    world.policy_file("web", file_policy("web", high=6))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    await agent.reload()
    await trio.sleep(20)
    assert world.nomad.counts(job) == [3, 6]


async def test_a_policy_that_the_token_comes_to_see_starts_though_no_index_moves(world):
    world.metrics["load"] = 1
    world.nomad.register("web", policy("load"))
    hidden = world.nomad.register("api", policy("load"))
    without = edit(lambda listed: [each for each in listed if each["ID"] != hidden.policy_id])
    show = world.wire.inject(without, is_list)
    await world.start()
    await trio.sleep(20)
    assert world.evaluations(hidden) == 0
    show()
    await trio.sleep(70)
    assert world.evaluations(hidden) > 0


async def test_a_reload_before_all_were_fetched_fetches_the_rest(world):
    world.metrics["load"] = 1
    jobs = [world.nomad.register(f"job-{number}", policy("load")) for number in range(20)]

    async def slowly(request, proceed):
        await trio.sleep(2)
        return await proceed(request)

    world.wire.inject(slowly, lambda request: "/scaling/policy/" in request.path)
    agent = await world.start()
    await trio.sleep(5)
    await agent.reload()
    await trio.sleep(30)
    assert all(map(world.evaluations, jobs))


async def test_a_fleet_is_cancelled_in_slices_and_every_nursery_is_rebuilt(world, monkeypatch):
    monkeypatch.setattr(supervisor, "_CANCELLED_AT_ONCE", 5)
    world.metrics["load"] = 1
    jobs = [world.nomad.register(f"job-{number}", policy("load")) for number in range(25)]
    agent = await world.start()
    await trio.sleep(20)
    old, left = policy_tasks(), set()
    world.nursery.start_soon(agent.reload)
    while policy_tasks() & old:
        left.add(len(policy_tasks() & old))
        await trio.lowlevel.checkpoint()
    assert len(old) == 25
    assert len(left) >= 4
    await trio.sleep(10)
    assert len(policy_tasks()) == 25
    assert {world.evaluations(job) for job in jobs} == {3}


def policy_tasks(task=None):
    task = task or trio.lowlevel.current_root_task()
    children = (each for nursery in task.child_nurseries for each in nursery.child_tasks)
    own = {task} if task.name.startswith("policy default/") else set()
    return own.union(*map(policy_tasks, children))


async def test_policies_come_back_when_a_wrong_namespace_is_put_right(world):
    world.metrics["load"] = 1
    job = world.nomad.register("web", policy("load"))
    agent = await world.start()
    await trio.sleep(20)
    denied = answer(403, "Permission denied")
    world.wire.inject(denied, lambda each: is_list(each) and each.params["namespace"] == "typo")
    for config, running in (('nomad { namespace = "typo" }', []), ("", [job.policy_id])):
        world.configure(config)
        assert (await agent.reload()).applied
        await trio.sleep(20)
        assert list(agent.state.store.states) == running
