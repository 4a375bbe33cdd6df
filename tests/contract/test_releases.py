"""Releases and the life of allocations, on the simulated Nomad and on the real one."""

import pytest

from autoscaler.nomad import job_state
from autoscaler.nomad.job_api import JobClient
from autoscaler.sim.nomad.clients import Exit, Workload
from tests.contract.test_nomad import HOUR, deployment_is, eventually, get, running_is, scale

SLEEPS, EXITS, FAILS = "exec sleep 900", "sleep 1", "sleep 1; exit 1"
IGNORES_SIGNALS = "trap '' INT TERM; sleep 900"


class Scripts(Workload):
    """What the scripts above do, for the simulated clients."""

    def exit(self, allocation):
        script = allocation.spec["Tasks"][0]["Config"]["args"][1]
        return {EXITS: Exit(1, failed=False), FAILS: Exit(1, failed=True)}.get(script)

    def shutdown(self, allocation):
        return 25 if allocation.spec["Tasks"][0]["Config"]["args"][1] == IGNORES_SIGNALS else 1


@pytest.fixture
def nomad(nomad):
    if nomad.simulated:
        nomad.simulated.workload = Scripts()
    return nomad


def task(script, name="app", image=0, memory=32, **more):
    return {
        "Name": name,
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", script, str(image)]},
        "Resources": {"CPU": 10, "MemoryMB": memory},
        "KillTimeout": 25 * 10**9,
    } | more


async def release(nomad, *tasks, count=2, kind="service", keeps=False, group=None, **update):
    update = {"HealthCheck": "task_states", "MinHealthyTime": 2 * 10**9} | update
    own = {"Name": "app", "Count": count, "Tasks": tasks} | (group or {})
    groups = [own | ({"Update": update} if kind == "service" else {})]
    job = {"ID": "web", "Namespace": nomad.namespace, "Type": kind, "TaskGroups": groups}
    body = {"Job": job, "PreserveCounts": keeps}
    (await nomad.http.put("/v1/jobs", json=body)).raise_for_status()


async def command(nomad, action, deployment):
    body = {"DeploymentID": deployment, "All": True}
    return (await nomad.http.put(f"/v1/deployment/{action}/{deployment}", json=body)).json()


async def allocations(nomad, condition):
    async def found():
        listed = await get(nomad, "/v1/job/web/allocations")
        return condition(listed) and listed

    return await eventually(found)


async def versions_run(nomad, expected):
    def live(listed):
        running = (
            a for a in listed if (a["DesiredStatus"], a["ClientStatus"]) == ("run", "running")
        )
        return sorted(each["JobVersion"] for each in running) == expected

    await allocations(nomad, live)


async def held_as(nomad):
    state = await job_state.read(JobClient(nomad.agents_client(""), nomad.namespace, "web"))
    return state.restriction and state.restriction.state


async def stable(nomad, **update):
    await release(nomad, task(SLEEPS), **update)
    return await deployment_is(nomad, "successful")


async def test_a_scale_call_rolls_a_halted_release_out_further(clock, nomad):
    first = await stable(nomad)
    await release(nomad, task(SLEEPS, image=1), MinHealthyTime=120 * 10**9)
    halted = await deployment_is(nomad, "running", other_than=first)
    await versions_run(nomad, [0, 1])
    await command(nomad, "fail", halted)
    assert await held_as(nomad) == "release-failed"
    assert (await scale(nomad, 3)).status_code == 200
    await deployment_is(nomad, "running", other_than=halted)
    await allocations(nomad, lambda listed: sum(a["JobVersion"] == 2 for a in listed) >= 2)


async def test_canaries_run_beside_the_count_until_they_are_promoted(clock, nomad):
    first = await stable(nomad, Canary=1)
    await release(nomad, task(SLEEPS, image=1), Canary=1)
    waiting = await deployment_is(nomad, "running", other_than=first)
    healthy_canary = {"Canary": True, "Healthy": True}.items()
    await allocations(
        nomad,
        lambda all_: any(healthy_canary <= (a["DeploymentStatus"] or {}).items() for a in all_),
    )
    await versions_run(nomad, [0, 0, 1])
    assert (await get(nomad, "/v1/job/web/scale"))["TaskGroups"]["app"]["Running"] == 2
    assert (await scale(nomad, 3)).status_code == 400
    await command(nomad, "promote", waiting)
    assert await deployment_is(nomad, "successful") == waiting
    await versions_run(nomad, [1, 1])


async def test_a_release_that_crashes_fails_and_auto_revert_makes_a_new_version(clock, nomad):
    keys = {"AutoRevert": True, "ProgressDeadline": 0, "group": {"RestartPolicy": {"Attempts": 0}}}
    first = await stable(nomad, **keys)
    await release(nomad, task(FAILS), count=3, **keys)
    await deployment_is(nomad, "successful", other_than=first)
    await versions_run(nomad, [2, 2])
    assert await held_as(nomad) is None


async def test_a_scale_out_waits_for_placement_and_failing_it_reverts_nothing(clock, nomad):
    one_to_a_node = {"Constraints": [{"Operand": "distinct_hosts"}]}
    first = await stable(nomad, count=1, AutoRevert=True, group=one_to_a_node)
    await scale(nomad, 3)
    waiting = await deployment_is(nomad, "running", other_than=first)
    progress = (await get(nomad, "/v1/job/web/deployment"))["TaskGroups"]["app"]
    assert (progress["DesiredTotal"], progress["PlacedAllocs"]) == (3, 1)
    assert (await scale(nomad, 1)).status_code == 400
    assert (await command(nomad, "fail", waiting))["RevertedJobVersion"] is None
    job = await get(nomad, "/v1/job/web")
    assert (job["Version"], job["Stable"], await held_as(nomad)) == (1, True, None)
    assert (await scale(nomad, 1)).status_code == 200


@pytest.mark.parametrize(("keeps", "expected"), [(False, 1), (True, 2)])
async def test_a_release_resets_the_count_with_no_event(clock, nomad, keeps, expected):
    first = await stable(nomad, count=1)
    await scale(nomad, 2)
    await deployment_is(nomad, "successful", other_than=first)
    await release(nomad, task(SLEEPS, image=1), count=1, keeps=keeps)
    group = (await get(nomad, "/v1/job/web/scale"))["TaskGroups"]["app"]
    assert (group["Desired"], [each["Count"] for each in group["Events"]]) == (expected, [2])


async def test_scale_calls_push_old_versions_out(clock, nomad):
    await release(nomad, task(SLEEPS), count=0, kind="batch")
    for _ in range(6):
        assert (await scale(nomad, 0)).status_code == 200
    kept = (await get(nomad, "/v1/job/web/versions"))["Versions"]
    assert [each["Version"] for each in kept] == [6, 5, 4, 3, 2, 1]


async def test_a_scale_call_runs_finished_batch_work_again(clock, nomad):
    def finished(count):
        return lambda listed: [each["ClientStatus"] for each in listed] == ["complete"] * count

    await release(nomad, task(EXITS), count=1, kind="batch")
    await allocations(nomad, finished(1))
    assert await held_as(nomad) == "not-scalable"
    await scale(nomad, 2)
    await allocations(nomad, finished(3))


async def test_an_allocation_runs_on_while_its_crashed_task_awaits_a_restart(clock, nomad):
    proxy = task(SLEEPS, "proxy", memory=20, Lifecycle={"Hook": "prestart", "Sidecar": True})
    later = {"RestartPolicy": {"Attempts": 1, "Delay": HOUR, "Interval": 2 * HOUR}}
    await release(nomad, task(FAILS), proxy, count=1, group=later)

    def crashed(listed):
        app = ((listed[0]["TaskStates"] if listed else None) or {}).get("app", {})
        return (app.get("State"), app.get("Restarts")) == ("pending", 1)

    (allocation,) = await allocations(nomad, crashed)
    assert allocation["ClientStatus"] == allocation["TaskStates"]["proxy"]["State"] == "running"
    given = (await get(nomad, f"/v1/allocation/{allocation['ID']}"))["AllocatedResources"]
    assert given["Tasks"]["proxy"]["Memory"]["MemoryMB"] == 20
    assert given["Tasks"]["proxy"]["Cpu"]["CpuShares"] == 10
    assert given["TaskLifecycles"]["proxy"] == {"Hook": "prestart", "Sidecar": True}


async def test_an_allocation_that_stops_slowly_is_running_and_not_counted(clock, nomad):
    await release(nomad, task(IGNORES_SIGNALS))
    await deployment_is(nomad, "successful")
    await scale(nomad, 1)
    await running_is(nomad, 1)
    listed = await get(nomad, "/v1/job/web/allocations")
    states = sorted((each["DesiredStatus"], each["ClientStatus"]) for each in listed)
    assert states == [("run", "running"), ("stop", "running")]
