"""What the pool benchmark's peer reads of a node, and our agent does not. Real and simulated."""

from autoscaler.nomad.client import READS
from autoscaler.nomad.nodes import NodeClient
from tests.contract.test_nodes import run, running


async def test_a_node_shows_what_it_reserves_and_what_its_allocations_take(clock, nomad):
    client, node_id = nomad.agents_client("read"), await nomad.add_node()
    await run(nomad, "job", memory=48)
    await running(NodeClient(client), node_id, "job")

    async def get(path):
        return (await client.send("GET", path, "default", READS, needs="")).json()

    reserved = (await get(f"/v1/node/{node_id}"))["ReservedResources"]
    (allocation,) = await get(f"/v1/node/{node_id}/allocations")

    assert (reserved["Cpu"]["CpuShares"], reserved["Memory"]["MemoryMB"]) == (0, 0)
    assert (allocation["Resources"]["CPU"], allocation["Resources"]["MemoryMB"]) == (10, 48)
