"""Counts the Nomad requests and bytes that one evaluation of a node pool's policy costs.

Each agent is a real process. Nomad is the simulated one, served on loopback, and the cloud is the
fake of AWS. The simulated Nomad's replies have few of the real one's fields, so bytes are a floor.
"""

import argparse
import contextlib
import functools
import json
import math
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import h11
import httpx
import trio
from attrs import define, frozen

from autoscaler.sim import wire
from autoscaler.sim.clock import Timers
from autoscaler.sim.nomad.fleet import Fleet
from autoscaler.sim.nomad.needs import SimSize
from autoscaler.sim.nomad.node_routes import NodeRoutes
from autoscaler.sim.nomad.nodes import Machine
from autoscaler.sim.nomad.server import NODES, VARIABLES, SimNomad
from autoscaler.sim.nomad.state import State
from tests.e2e.processes import Process, free_port
from tests.support.fake_aws import KEY_ID, SECRET, FakeAws

ROOT = Path(__file__).parents[2]
TOKEN = "dummy-token"
MACHINE = Machine(size=SimSize(4000, 8000, 4), node_class="workers")
JOB_CPUS = (310, 730, 1190)
"""Each node runs one allocation of each size."""
ALLOCATED = 100 * sum(JOB_CPUS) / MACHINE.size.cpu
INTERVAL = 10
WARM_UP = 2
"""Evaluations that are not counted, since the first reads every node in full."""
TARGET_SHARE = 0.01

CONFIG = """
log_json  = true
log_level = "debug"
http {{
  bind_address = "127.0.0.1"
  bind_port    = {port}
}}
nomad {{
  address = "{nomad}"
  token   = "{token}"
}}
policy {{
  dir = "{policies}"
}}
target "aws-asg" {{
  driver = "aws-asg"
  config = {cloud}
}}
"""
# The metric is at its target, so that neither agent has anything to scale.
POLICY = """
scaling "workers" {{
  enabled = true
  type    = "cluster"
  min     = 1
  max     = {most}
  policy {{
    evaluation_interval = "{interval}s"
    check "cpu" {{
      source = "nomad-apm"
      query  = "percentage-allocated_cpu"
      strategy "target-value" {{
        target = {target}
      }}
    }}
    target "aws-asg" {{
      aws_asg_name = "workers"
      node_class   = "workers"
    }}
  }}
}}
"""


@define
class Exchange:
    time: float
    route: str
    status: int | None = None
    """None while a blocking query waits."""
    size: int = 0
    """Of the reply's body, uncompressed."""


@frozen
class Cost:
    """Of one evaluation, but for `first`."""

    routes: dict[str, float]
    size: float
    first: int
    """The requests from the agent's start to the end of its first evaluation."""
    metric: float

    @property
    def requests(self):
        return sum(self.routes.values())


class Aws(FakeAws):
    def serve(self, request):
        # Go's SDK can drop the connection if a reply comes while it is still finishing the request.
        time.sleep(0.1)
        return super().serve(request)


def nomad_with(cloud):
    """A simulated Nomad with a busy node for each of the cloud's instances."""
    state = State(Timers(), time.time, random.Random(0))
    fleet = Fleet.of(state)
    nodes = [fleet.join(key, MACHINE, cloud.meta(key)) for key in cloud.instances]
    for node in nodes:
        # The scheduler tries every node for each allocation, so it is shown one at a time.
        fleet.scheduler.nodes = {node.id: node}
        for cpu in JOB_CPUS:
            tasks = [{"Resources": {"CPU": cpu, "MemoryMB": 500}}]
            groups = [{"Name": "app", "Count": 1, "Tasks": tasks}]
            state.register({"ID": f"{node.name}-{cpu}", "TaskGroups": groups}, warm=True)
    fleet.scheduler.nodes = {node.id: node for node in nodes}
    grants = {"*": "read", NODES: "read", VARIABLES: "read list"}
    return SimNomad(state, {TOKEN: grants}, NodeRoutes(fleet))


async def serve(nomad, exchanges, stream):
    connection = h11.Connection(h11.SERVER)
    async with stream:
        with contextlib.suppress(trio.BrokenResourceError):
            while request := await receive(connection, stream):
                route = re.sub(r"[0-9a-f-]{36}", ":id", f"{request.method} {request.path}")
                exchanges.append(exchange := Exchange(request.time, route))
                reply = await nomad.handle(request)
                body = await reply.aread()
                exchange.status, exchange.size = reply.status_code, len(body)
                headers = [*reply.headers.items(), ("Content-Length", str(len(body)))]
                head = h11.Response(status_code=reply.status_code, headers=headers)
                events = head, h11.Data(body), h11.EndOfMessage()
                await stream.send_all(b"".join(map(connection.send, events)))
                if connection.our_state is h11.MUST_CLOSE:
                    return
                connection.start_next_cycle()


async def receive(connection, stream):
    """Return None once the client has hung up."""
    events = []
    while not isinstance(event := connection.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            if not (data := await stream.receive_some()):
                return None
            connection.receive_data(data)
        else:
            events.append(event)
    head, *chunks = events
    url, headers = urlsplit(head.target.decode()), httpx.Headers(list(head.headers))
    return wire.Request(
        time=time.time(),
        server="",
        method=head.method.decode(),
        path=unquote(url.path),
        query=tuple(parse_qsl(url.query)),
        headers=headers,
        body=b"".join(chunk.data for chunk in chunks),
        token=headers.get("x-nomad-token", ""),
    )


class Ours:
    command = (sys.executable, "-m", "autoscaler")
    evaluated = "evaluated"

    def metric(self, lines, address):
        with httpx.Client(base_url=address, trust_env=False) as client:
            (policy,) = client.get("/v1/policies").json()["policies"]
            (check,) = client.get(f"/v1/policies/{policy['id']}").json()["policy"]["checks"]
        return check["value"]


class Peer:
    evaluated = "collected node pool resource data"
    """Logged after an evaluation's last request."""

    def __init__(self, path):
        self.command = (path.resolve(),)

    def metric(self, lines, address):
        return 100 * lines[-1]["allocated_cpu"] / lines[-1]["allocatable_cpu"]


def start(agent, directory, port, nomad_address, cloud):
    (policies := directory / "policies").mkdir()
    policy = POLICY.format(most=2 * cloud.size, interval=INTERVAL, target=ALLOCATED)
    (policies / "workers.hcl").write_text(policy)
    (config := directory / "agent.hcl").write_text(
        CONFIG.format(
            port=port,
            nomad=nomad_address,
            token=TOKEN,
            policies=policies,
            cloud=json.dumps(cloud.agent_config()),
        )
    )
    # Nothing is inherited that could name a real cluster or account.
    env = cloud.env() | {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "NOMAD_ADDR": nomad_address,
        "HOME": str(directory),
        "PATH": os.defpath,
        "PYTHONPATH": str(ROOT),
        # An SDK too old to know AWS_ENDPOINT_URL then fails here, and does not reach AWS.
        "HTTPS_PROXY": cloud.address,
    }
    arguments = [*agent.command, "agent", "-config", config]
    return Process(arguments, directory / "agent.log", env=env, cwd=directory)


async def evaluations_of(agent, process, count):
    """Wait for so many, and return the line that the agent logged for each."""
    with trio.move_on_after(60 + 3 * INTERVAL * count):
        while process.popen.poll() is None:
            lines = [json.loads(x) for x in process.output().split("\n")[:-1] if x.startswith("{")]
            if any(line["@level"] == "error" for line in lines):
                break
            if len(found := [x for x in lines if x["@message"] == agent.evaluated]) >= count:
                return found[:count]
            await trio.sleep(0.5)
    raise RuntimeError(f"the agent did not evaluate its policy:\n{process.output()[-3000:]}")


async def measure(agent, nodes, evaluations):
    with contextlib.closing(Aws(nodes)) as cloud, tempfile.TemporaryDirectory() as directory:
        cloud.max, cloud.activities = 2 * nodes, []
        exchanges, port = [], free_port()
        handler = functools.partial(serve, nomad_with(cloud), exchanges)
        async with trio.open_nursery() as nursery:
            listen = functools.partial(trio.serve_tcp, handler, 0, host="127.0.0.1")
            (listener,) = await nursery.start(listen)
            address = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
            with contextlib.closing(start(agent, Path(directory), port, address, cloud)) as process:
                lines = await evaluations_of(agent, process, WARM_UP + evaluations)
                metric = agent.metric(lines, f"http://127.0.0.1:{port}")
            nursery.cancel_scope.cancel()
    ends = [datetime.fromisoformat(line["@timestamp"]).timestamp() for line in lines]
    # All that the agent asked in that time counts, its watches too.
    counted = [each for each in exchanges if ends[WARM_UP - 1] < each.time <= ends[-1]]
    routes = Counter(
        each.route if each.status in (200, None) else f"{each.route} ({each.status})"
        for each in counted
    )
    return Cost(
        routes={route: number / evaluations for route, number in routes.most_common()},
        size=sum(each.size for each in counted) / evaluations,
        first=sum(each.time <= ends[0] for each in exchanges),
        metric=metric,
    )


def report(name, cost):
    print(f"{name}: {cost.metric}% allocated, {cost.first} requests up to the first result")
    print(f"  then {cost.requests:.1f} requests and {cost.size / 1e6:.2f} MB for each evaluation")
    for route, number in cost.routes.items():
        print(f"  {number:9.1f}  {route}")
    if cost.metric is None or not math.isclose(cost.metric, ALLOCATED):
        sys.exit(f"{name} did other work: the pool is {ALLOCATED}% allocated")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=Path, help="a nomad-autoscaler binary to compare with")
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--evaluations", type=int, default=6, help="how many to average over")
    options = parser.parse_args()
    print(f"{options.nodes} nodes with {len(JOB_CPUS)} allocations each, every {INTERVAL} s")
    ours = trio.run(measure, Ours(), options.nodes, options.evaluations)
    report("This agent", ours)
    if options.peer:
        peer = Peer(options.peer)
        version = subprocess.check_output([*peer.command, "version"], text=True).strip()
        report(version, theirs := trio.run(measure, peer, options.nodes, options.evaluations))
        share = ours.requests / theirs.requests
        print(f"Ours are {share:.2%} of its requests, {ours.size / theirs.size:.0%} of its bytes")
        if share > TARGET_SHARE:
            sys.exit(f"The target is at most {TARGET_SHARE:.0%} of its requests")


if __name__ == "__main__":
    main()
