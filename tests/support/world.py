"""The shipped agent, run on the mock clock against the simulated Nomad and a fake Prometheus."""

import json
import random

import httpx
import trio

from autoscaler.agent.agent import Agent
from autoscaler.agent.host import Host
from autoscaler.agent.loading import Inputs, Loaded
from autoscaler.api.routes import build_app
from autoscaler.config.layers import Setting
from autoscaler.config.problems import Place
from autoscaler.sim.unions import Unions
from autoscaler.tasks.threads import inline
from tests.support.nomad import Nomad
from tests.support.wire import Wire

NOMAD = "http://127.0.0.1:4646"
PROMETHEUS = "http://127.0.0.1:9090"
EPOCH = 1_800_000_000.0  # A Friday, 08:00 UTC.
BASE_CONFIG = f"""
log_json = true
apm "prometheus" {{
  driver = "prometheus"
  config = {{ address = "{PROMETHEUS}" }}
}}
"""


class FakePrometheus:
    """A fake of Prometheus's query API. A value is a number, a list of series, or a function."""

    def __init__(self):
        self.values = {}
        self.at = {}
        """By query, a function of the time, for a series with a past."""
        self._unions = Unions()

    async def handle(self, request):
        end, found = float(request.form.get("end") or request.form["time"]), {}
        for query, labels in self._unions.members(request.form["query"]):
            value = self.values.get(query, [])
            value = value() if callable(value) else value
            if past := self.at.get(query):
                value = past(end)
            found[labels] = value if isinstance(value, list) else [value]
        series = [
            {
                "metric": json.loads(labels),
                "values": [[end - back, str(each)] for back in range(5, -1, -1)],
            }
            for labels, values in found.items()
            for each in values
        ]
        data = {"resultType": "matrix", "result": series}
        return httpx.Response(200, json={"status": "success", "data": data})


class Routes:
    """An agent's routes, as a server on the wire."""

    def __init__(self, agent):
        self.transport = httpx.ASGITransport(build_app(agent), client=("127.0.0.1", 1))

    async def handle(self, request):
        async with httpx.AsyncClient(transport=self.transport, base_url=request.server) as http:
            found = await http.get(request.path, params=request.params, headers=request.headers)
        return httpx.Response(found.status_code, content=found.content)


class World:
    def __init__(self, nursery, directory):
        self.nursery, self.directory = nursery, directory
        self.nomad, self.prometheus = Nomad(nursery, self.now), FakePrometheus()
        self.metrics = self.prometheus.values
        self.wire = Wire({NOMAD: self.nomad, PROMETHEUS: self.prometheus})
        self.lines, self.events = [], []
        self.agent, self.others = None, []
        self.stopped = trio.Event()
        self.policies = directory / "policies"
        self.policies.mkdir()
        (directory / "0.hcl").write_text(f'{BASE_CONFIG}policy {{ dir = "{self.policies}" }}')

    def now(self):
        return EPOCH + trio.current_time()

    def configure(self, text):
        (self.directory / "1.hcl").write_text(text)

    def policy_file(self, name, text):
        (self.policies / f"{name}.hcl").write_text(text)

    def host(self, *, env=None, run_blocking=inline, durable=False, reachable=False, name="host-1"):
        """A `durable` agent keeps its decision log in a file."""
        return Host(
            state_directory=self.directory / "state" if durable else None,
            is_reachable=reachable,
            write_log=self.lines.append,
            subscribers=[self.events.append],
            now=self.now,
            chance=random.Random(len(self.others)),
            connect=self.wire.connect,
            run_blocking=run_blocking,
            env=env or {},
            hostname=name,
        )

    def new_agent(self, *, flags=None, **options):
        return Agent(Inputs(paths=[str(self.directory)], flags=flags or {}), self.host(**options))

    async def start(self, config="", **options):
        self.configure(config)
        self.agent, self.stopped = self.new_agent(**options), trio.Event()
        loaded = await self.agent.load()
        assert isinstance(loaded, Loaded), loaded

        async def run(agent, stopped):
            await agent.run(loaded)
            stopped.set()

        self.nursery.start_soon(run, self.agent, self.stopped)
        return self.agent

    async def start_another(self, config, *, port=8081, **options):
        """One more agent, whose routes the others can reach at this port."""
        path = self.directory / "others" / f"{port}.hcl"
        path.parent.mkdir(exist_ok=True)
        path.write_text(config)
        self.others.append(scope := trio.CancelScope())
        host = self.host(durable=True, reachable=True, **options)
        flags = {("http", "bind_port"): Setting(port, Place("command line"))}
        agent = Agent(Inputs(paths=[str(self.directory / "0.hcl"), str(path)], flags=flags), host)
        loaded = await agent.load()
        assert isinstance(loaded, Loaded), loaded
        self.wire.servers[f"http://127.0.0.1:{port}"] = Routes(agent)

        async def run():
            with scope:
                await agent.run(loaded)
            agent.state.keeper.writer.close()

        self.nursery.start_soon(run)
        return agent

    async def stop(self):
        self.agent.stop()
        await self.stopped.wait()

    def logged(self, text="", *, levels=("info", "warn", "error")):
        lines = (json.loads(line) for line in self.lines if text in line)
        return [line for line in lines if line["@level"] in levels]

    def emitted(self, name):
        return [event for event in self.events if event.name == name]

    def complaints(self, text=""):
        return self.logged(text, levels=("warn", "error"))

    def metric(self, name, **labels):
        """The sum over matching series of a gauge's value, or of a counter's or timer's count."""
        found = (s for s in self.agent.exposition().metrics if s.name == name)
        return sum(s.count or s.value for s in found if labels.items() <= dict(s.labels).items())

    async def get(self, path, *, client="127.0.0.1", method="GET", agent=None, **headers):
        transport = httpx.ASGITransport(build_app(agent or self.agent), client=(client, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            return await http.request(method, path, headers=headers)

    async def shown(self, name):
        """What the status route has on the one policy whose name holds this text."""
        (found,) = (await self.get(f"/v1/policies?q={name}")).json()["policies"]
        return (await self.get(f"/v1/policies/{found['id']}")).json()["policy"]

    def pause(self, key, **items):
        path = f"nomad-autoscaler/pauses/{key}"
        self.nomad.variables.put(("default", path), {"format": "1"} | items)

    def resume(self, key):
        variables = self.nomad.variables
        variables._touch(variables.stored.pop(("default", f"nomad-autoscaler/pauses/{key}")))

    def evaluations(self, job):
        return self.metric("scale.evaluate_ms", policy_id=job.policy_id)


def check(query, strategy="pass-through", config=None, **keys):
    """A check as Nomad's API returns it."""
    return {"source": "prometheus", "query": query, "strategy": [{strategy: [config or {}]}]} | keys


def policy(*checks, **keys):
    """Each check is named after its query."""
    checks = [check(each) if isinstance(each, str) else each for each in checks]
    named = [{each["query"]: [each]} for each in checks]
    return {"cooldown": "1m", "evaluation_interval": "10s", "check": named} | keys


def file_policy(job, query="load", *, name=None, high=20, cooldown="1s", target=""):
    return f"""
scaling "{name or job}" {{
  enabled = true
  min     = 1
  max     = {high}
  policy {{
    cooldown = "{cooldown}"
    check "load" {{
      source = "prometheus"
      query  = "{query}"
      strategy "pass-through" {{}}
    }}
    target "nomad-target" {{
      Job   = "{job}"
      Group = "app"
      {target}
    }}
  }}
}}
"""


def to_nomad(request):
    return request.server == NOMAD


def to_prometheus(request):
    return request.server == PROMETHEUS


def is_write(request):
    return request.method == "PUT"


def is_list(request):
    return request.path == "/v1/scaling/policies"


def status_of(job):
    return lambda request: (request.method, request.path) == ("GET", f"/v1/job/{job.id}/scale")


def stats_from(world, nodes):
    ids = {node.id for node in nodes}

    def matches(request):
        if not request.path.endswith("/stats"):
            return False
        allocation = world.nomad.state.allocations.get(request.path.split("/")[4])
        return allocation is not None and allocation.node_id in ids

    return matches


def query_of(text):
    """It matches a batch that holds the query, too."""
    unions = Unions([text])
    return lambda request: (
        to_prometheus(request)
        and any(each.query == text for each in unions.members(request.form["query"]))
    )


def task_count():
    def below(task):
        return 1 + sum(below(t) for nursery in task.child_nurseries for t in nursery.child_tasks)

    return below(trio.lowlevel.current_root_task())
