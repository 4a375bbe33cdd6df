import pytest

from autoscaler.decide.sizing.values import TaskKey
from autoscaler.vertical.jobs import JobReadings
from tests.support.fake_job_reads import a_task


def version(time, *, job=None, group=None, task=None):
    app = {"Name": "app", "Count": 1, "Tasks": [a_task(**task or {})], **(group or {})}
    return {"ID": "web", "SubmitTime": time * 10**9, "TaskGroups": [app], **(job or {})}


@pytest.mark.parametrize(
    ("change", "released"),
    [
        ({"task": {"Config": {"image": "web:2"}}}, 20),
        ({"job": {"Meta": {"version": "2"}}}, 20),
        ({"group": {"Meta": {"version": "2"}}}, 20),
        ({"group": {"Count": 2, "Meta": {}}, "task": {"memory": 99, "Env": {}}}, None),
    ],
)
async def test_a_release_is_a_change_of_what_a_task_runs(change, released):
    class Nomad:
        async def versions(self, *_):
            return [version(30, **change), version(20, **change), version(10)]

    job = await JobReadings().read(Nomad(), ("default", "web"))
    assert job.released.get(TaskKey("default", "web", "app", "server")) == released
