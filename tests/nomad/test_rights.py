"""A refusal names the capability that its route needs, and where."""

import pytest

from autoscaler.nomad.allocations import list_allocations, read_stats
from autoscaler.nomad.client import NomadError
from autoscaler.nomad.job_api import Deployment, JobClient
from autoscaler.nomad.nodes import NodeClient
from autoscaler.nomad.variables import VariableClient
from tests.support.clients import nomad_client
from tests.support.wire import answer


@pytest.mark.parametrize(
    ("call", "right", "namespace"),
    [
        (lambda c: c.policies("prod"), "list-scaling-policies", "prod"),
        (lambda c: c.policy("prod", "p"), "read-scaling-policy", "prod"),
        (lambda c: c.scale_status("prod", "j"), "read-job-scaling", "prod"),
        (lambda c: c.scale("prod", "j", {}), "scale-job", "prod"),
        (lambda c: c.versions("prod", "j"), "read-job", "prod"),
        (lambda c: JobClient(c, "prod", "j").deployment(), "read-job", "prod"),
        (lambda c: JobClient(c, "prod", "j").allocations(), "read-job", "prod"),
        (lambda c: JobClient(c, "prod", "j").fail(Deployment(id="d")), "fail-deployment", "prod"),
        (lambda c: list_allocations(c, "prod", "j"), "read-job", "prod"),
        (lambda c: read_stats(c, "prod", "a"), "read-job", "prod"),
        (lambda c: c.events("prod", print), "read-job", "prod"),
        (lambda c: NodeClient(c).job("prod", "j"), "read-job", "prod"),
        (lambda c: NodeClient(c).summary("prod", "j"), "read-job", "prod"),
        (lambda c: NodeClient(c).allocations(["n"]), "read-job", "*"),
        (lambda c: NodeClient(c).blocked(), "read-job", "*"),
        (lambda c: NodeClient(c).system_jobs(), "list-jobs", "*"),
    ],
)
async def test_a_403_names_the_capability_and_the_namespace(world, call, right, namespace):
    world.wire.inject(answer(403, "Permission denied"), lambda request: True)
    with pytest.raises(NomadError) as caught:
        await call(nomad_client(world))
    assert f'needs the capability "{right}" in namespace "{namespace}"' in str(caught.value)


async def test_a_403_for_a_list_of_variables_names_them(world):
    world.wire.inject(answer(403), lambda request: True)
    with pytest.raises(NomadError, match=r'"list" on the variables a/\* in namespace prod'):
        await VariableClient(nomad_client(world), "prod").under("a/")


@pytest.mark.parametrize(("text", "status"), [("Permission denied", 403), ("No leader", 500)])
async def test_an_old_nomads_500_for_the_event_stream_counts_as_a_refusal(world, text, status):
    world.wire.inject(answer(500, text), lambda request: True)
    with pytest.raises(NomadError) as caught:
        await nomad_client(world).events("prod", print)
    assert (caught.value.status, "read-job" in str(caught.value)) == (status, status == 403)
