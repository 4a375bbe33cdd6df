import pytest
import trio

from autoscaler.config.layers import Setting
from autoscaler.config.problems import Place
from autoscaler.tasks.threads import inline
from tests.support.wire import delay, hang, refuse
from tests.support.world import (
    NOMAD,
    file_policy,
    is_list,
    is_write,
    policy,
    query_of,
    status_of,
    task_count,
    to_nomad,
    to_prometheus,
)


@pytest.fixture
async def web(world):
    """A job whose file policy wants more than its max of 3."""
    world.metrics["load"] = 50
    world.policy_file("web", file_policy("web", high=3))
    return world.nomad.register("web")


async def test_an_edited_file_applies_at_once_while_another_policy_hangs(world, web):
    world.wire.inject(hang, status_of(world.nomad.register("stuck", policy("load"))))
    agent = await world.start()
    await trio.sleep(20)
    world.policy_file("web", file_policy("web", high=6))
    assert (await agent.reload()).applied
    assert trio.current_time() == 20
    await trio.sleep(10)
    assert world.nomad.counts(web) == [3, 6]


@pytest.mark.parametrize(
    "edit", ["scaling {{{", file_policy("web", high=-1), file_policy("web").replace("scaling", "x")]
)
async def test_a_broken_edit_keeps_the_last_good_version(world, web, edit):
    agent = await world.start()
    await trio.sleep(0.1)
    world.policy_file("web", edit)
    for _ in range(2):
        result = await agent.reload()
        assert result.applied
        assert "web.hcl:" in result.errors[0]
    world.nomad.release(web, count=1)
    await trio.sleep(20)
    assert web.desired == 3
    assert len(world.complaints("last good version")) == 1


async def test_a_broken_edit_can_still_switch_a_policy_off(world, web):
    agent = await world.start()
    world.policy_file("web", file_policy("web", high=-1).replace("true", "false"))
    await agent.reload()
    world.nomad.release(web, count=1)
    await trio.sleep(20)
    assert web.desired == 1


async def test_policies_outlast_a_missing_directory_but_not_a_deleted_file(world, web):
    agent = await world.start()
    aside = world.policies.rename(world.directory / "aside")
    assert "cannot list it" in (await agent.reload()).errors[0]
    await trio.sleep(10)
    assert (web.desired, world.metric("policy.total_num")) == (3, 1)
    aside.rename(world.policies)
    (world.policies / "web.hcl").unlink()
    await agent.reload()
    await trio.sleep(1)
    assert world.metric("policy.total_num") == 0
    assert agent.state.store.states == {}
    assert [series for series in agent.state.metrics if "policy_id" in dict(series.labels)] == []


async def test_a_scrape_during_a_reload_has_every_policy(world, nursery):
    world.metrics["load"] = 1
    for number in range(100):
        world.nomad.register(f"job-{number}", policy("load"))
    agent = await world.start()
    await trio.sleep(20)
    nursery.start_soon(agent.reload)
    seen = set()
    for _ in range(50):
        seen |= {world.metric("policy.total_num"), world.metric("policy.info")}
        await trio.lowlevel.checkpoint()
    assert (seen, world.metric("agent.reload.success_count")) == ({100}, 1)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("nomad {", "no closing }"),
        ("log_levle = 1", 'did you mean "log_level"'),
        ('nomad { ca_cert = "/nowhere.pem" }', "there is no file"),
        ('apm "p" { driver = "promethus" }', 'did you mean "prometheus"'),
        ("high_availability { enabled = true }", "without a restart"),
    ],
)
async def test_a_bad_config_changes_nothing(world, web, config, cause):
    agent = await world.start()
    await trio.sleep(20)
    before = agent.config
    world.configure(config)
    world.policy_file("web", file_policy("web", high=6))
    result = await agent.reload()
    assert not result.applied
    assert "1.hcl:1: error:" in result.errors[0]
    assert cause in result.errors[0]
    world.nomad.release(web, count=1)
    await trio.sleep(20)
    assert (agent.config, web.desired) == (before, 3)
    assert world.metric("agent.reload.error_count") == 1


async def test_a_config_that_hangs_while_being_read_is_a_failed_reload(world, web):
    hung = False

    async def run_blocking(function):
        if hung:
            await trio.sleep_forever()
        return await inline(function)

    agent = await world.start(run_blocking=run_blocking)
    hung = True
    result = await agent.reload()
    assert (result.applied, web.desired) == (False, 3)
    assert "timed out" in result.errors[0]


async def test_flags_still_apply(world, web):
    flags = {("nomad", "token"): Setting("from-the-flag", Place("command line"))}
    agent = await world.start('nomad { token = "from-the-file" }', flags=flags)
    await agent.reload()
    await trio.sleep(20)
    assert {r.headers["X-Nomad-Token"] for r in world.wire.seen(to_nomad)} == {"from-the-flag"}


async def test_the_cooldown_and_the_phase_survive(world, web):
    world.policy_file("web", file_policy("web", cooldown="5m"))
    world.metrics["load"] = 2
    agent = await world.start()
    await trio.sleep(13)
    world.metrics["load"] = 4
    world.nomad.forget_events(web)
    await agent.reload()
    await trio.sleep(320)
    (first, _, _), (second, _, _) = world.nomad.writes
    assert round(second - first, 6) in (300, 310)


async def test_jobspec_policies_go_on_though_nomad_cannot_list_them(world):
    world.metrics["load"] = 1
    job = world.nomad.register("web", policy("load"))
    agent = await world.start()
    await trio.sleep(5)
    world.wire.inject(hang, is_list)
    await agent.reload()
    world.metrics["load"] = 2
    await trio.sleep(10)
    assert job.desired == 2
    # At the start and before the write, and not for the reload.
    assert len(world.wire.seen(lambda request: "/policy/" in request.path)) == 2


async def test_one_clusters_policies_are_not_applied_to_another(world):
    world.metrics["load"] = 1
    job = world.nomad.register("web", policy("load"))
    world.wire.servers["http://127.0.0.1:4647"] = world.nomad
    agent = await world.start()
    await trio.sleep(5)
    heal = world.wire.inject(refuse, is_list)
    world.configure('nomad { address = "http://127.0.0.1:4647" }')
    await agent.reload()
    world.metrics["load"] = 2
    await trio.sleep(30)
    assert job.desired == 1
    heal()
    await trio.sleep(20)
    assert job.desired == 2


async def test_new_defaults_and_namespaces_reach_jobspec_policies(world):
    world.metrics["load"] = 1
    kept = world.nomad.register("web", policy("load", evaluation_interval="0s"))
    dropped = world.nomad.register("api", policy("load"), namespace="shop")
    agent = await world.start('nomad { namespace = ["default", "shop"] }')
    await trio.sleep(10)
    world.configure('policy { default_evaluation_interval = "1s" }')
    await agent.reload()
    await trio.sleep(10)
    assert (world.evaluations(kept), world.evaluations(dropped)) == (11, 0)


async def test_a_write_in_flight_holds_its_target_across_a_reload(world, web):
    world.policy_file("web", file_policy("web", high=3, cooldown="1m"))
    world.wire.inject(delay(19), is_write)
    agent = await world.start()
    await trio.sleep(10)
    world.policy_file("web", file_policy("web", high=6, cooldown="1m"))
    await agent.reload()
    assert trio.current_time() == 10
    await trio.sleep(50)
    assert len(world.wire.seen(is_write)) == 1
    assert world.nomad.counts(web) == [3]
    assert len(world.emitted("scale.done")) == 1


async def test_an_action_not_yet_sent_dies_with_its_generation(world, web):
    async def reload_meanwhile(request, proceed):
        heal()
        world.policy_file("web", file_policy("web", high=2))
        world.agent.request_reload()
        return await delay(1)(request, proceed)

    heal = world.wire.inject(reload_meanwhile, lambda request: request.path == "/v1/job/web")
    await world.start()
    await trio.sleep(30)
    assert world.nomad.counts(web) == [2]


async def test_the_next_call_uses_the_newest_of_200_rotated_tokens(world, web):
    world.metrics["load"] = lambda: 1 + int(trio.current_time() // 20) % 3
    world.wire.inject(delay(8), is_write)
    world.wire.inject(refuse, lambda request: 200 < request.time < 300)
    agent = await world.start('nomad { token = "token-0" }')
    for number in range(1, 201):
        world.configure(f'nomad {{ token = "token-{number}" }}')
        await agent.reload()
        world.wire.requests.clear()
        await trio.sleep(3.3)
        # A write that outlives its reload ends by reading the job back, as part of that write.
        read_backs = {(time, "/v1/job/web") for time, _, _ in world.nomad.writes}
        begun = [r for r in world.wire.seen(to_nomad) if (r.time, r.path) not in read_backs]
        assert {request.headers["X-Nomad-Token"] for request in begun} == {f"token-{number}"}
    assert len(world.nomad.writes) > 10


@pytest.mark.slow
async def test_a_storm_of_reloads_starves_nothing_and_leaks_nothing(world, web):
    world.wire.inject(delay(3), to_prometheus)
    agent = await world.start()
    await trio.sleep(0.01)
    tasks = task_count()
    for _ in range(300):
        agent.request_reload()
        await trio.sleep(0.2)
    assert web.desired == 3
    await trio.sleep(12)
    assert task_count() <= tasks + 1
    assert world.wire.most_open[NOMAD] <= 4


async def test_a_few_quick_reloads_do_not_wait_for_a_hung_source(world, web):
    world.wire.inject(hang, query_of("load"))
    agent = await world.start()
    await trio.sleep(10)
    for _ in range(10):
        await agent.reload()
    assert trio.current_time() < 11.5


async def test_reloads_that_arrive_together_are_one(world, web):
    agent = await world.start()
    await trio.sleep(1)
    for _ in range(50):
        agent.request_reload()
    await trio.sleep(5)
    assert world.metric("agent.reload.success_count") == 1


async def test_the_log_level_changes_and_the_port_needs_a_restart(world, web):
    agent = await world.start()
    world.configure('log_level = "DEBUG"\nhttp { bind_port = 9 }')
    await agent.reload()
    await trio.sleep(10)
    assert world.logged("evaluated", levels=["debug"])
    assert len(world.complaints("needs a restart")) == 1


async def test_a_storm_cannot_starve_a_policy_whose_hung_check_outlasts_it(world):
    world.metrics["load"] = 5
    job = world.nomad.register("web", policy("load", "slow", evaluation_interval="1m"))
    world.wire.inject(hang, query_of("slow"))
    agent = await world.start()
    while trio.current_time() < 120:
        await agent.reload()
        await trio.sleep(3)
    assert job.desired == 5


async def test_a_reload_wakes_those_who_wait_for_a_config(world):
    await world.start()
    await trio.sleep(1)
    with trio.fail_after(10):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(world.agent.wait_for_a_config)
            await trio.sleep(1)
            assert nursery.child_tasks
            await world.agent.reload()
