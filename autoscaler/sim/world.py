"""Everything outside the agent: Nomad, metric sources, services, pools and faults."""

import itertools
import random
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio

from autoscaler.agent.status_provider import StatusProvider
from autoscaler.config.agent import AgentConfig
from autoscaler.runtime.events import AgentEvent, Decided, Scaled, Subscriber
from autoscaler.sdk import Config, PluginError
from autoscaler.sim import cloud, sources, wire
from autoscaler.sim.calls import WRITES, Call, Scaling, Watchers
from autoscaler.sim.clock import Timers
from autoscaler.sim.cluster import SimCluster
from autoscaler.sim.faults import Effect, Faults
from autoscaler.sim.nomad import server
from autoscaler.sim.nomad.jobs import Json, SimAllocation, SimTaskGroup
from autoscaler.sim.nomad.node_routes import LISTS, NodeRoutes
from autoscaler.sim.nomad.nodes import SimNode
from autoscaler.sim.nomad.server import NO_STATS, SimNomad, job_route
from autoscaler.sim.nomad.state import State
from autoscaler.sim.nomad.variables import VARIABLE
from autoscaler.sim.scenario.model import Fault, Scenario, key_of, target_of
from autoscaler.sim.service import LiveService
from autoscaler.sim.sizes import SimSizes
from autoscaler.sim.sources import allocation_stats
from autoscaler.sim.usage_source import UsageSource
from autoscaler.sim.wire import Request, Response, Wire
from autoscaler.sim.workload import ScenarioWorkload

NOMAD = "http://nomad.invalid:4646"
PAUSES = AgentConfig().policy.pause_path
_OF_THE_CLUSTER = (*LISTS, "/v1/jobs", server.NAMESPACES_PATH)
_JOB_CALLS = {"scale": "status", "allocations": "allocations", "summary": "nodes"}

_Serve = Callable[[Sequence[Fault]], Awaitable[Response]]
"""Answers a request, as these faults spoil it."""


def source_at(time: float) -> Json:
    """It stands for the text of a jobspec that is submitted then."""
    return {"Source": f"# submitted at {time:g}s", "Format": "hcl2"}


class World:
    """One run's surroundings, which answer the agents' requests and tell the checkers of them."""

    def __init__(
        self, scenario: Scenario, seed: int, subscribers: Sequence[Subscriber] = ()
    ) -> None:
        self.seed, self.subscribers = seed, (self._notice, *subscribers)
        self.scenario, self.timers, self.watchers = scenario, Timers(), Watchers()
        checks = [check for policy in scenario.every_policy for check in policy.checks]
        metrics = [metric for spec in scenario.services.values() for metric in spec.metrics]
        horizon = max((check.window + check.offset for check in checks), default=0)
        horizon += max((metric.delay + metric.interval for metric in metrics), default=0) + 600
        self.state = State(self.timers, self.now, random.Random(f"{seed}/nomad"))
        self.cluster = (
            SimCluster(scenario, self.state, seed, horizon) if scenario.has_pools else None
        )
        self.pools = self.cluster.pools if self.cluster else {}
        self.services = {
            name: self.pools.get(name) or LiveService(spec, scenario.start, seed, horizon)
            for name, spec in scenario.services.items()
        }
        self.by_key = {service.spec.key: service for service in self.services.values()}
        self._by_job = {key[:2]: service for key, service in self.by_key.items()}
        self._siblings: dict[tuple[str, str], list[str]] = {}
        for key, service in self.by_key.items():
            self._siblings.setdefault(key[:2], []).append(service.spec.name)
        self._by_policy: dict[str, LiveService] = {}
        self.state.workload = self.workload = ScenarioWorkload(scenario)
        self.state.on_counts = self._counts_changed
        self.nomad = SimNomad(self.state, stats=self._stats, on_scale=self._scaled)
        self.nomad.before_scale = self.watchers.scaling
        self.nomad.before_fail = self.watchers.failing
        self.sizes = SimSizes(scenario, self.by_key, self.nomad, self.watchers, seed)
        self.nomad.answers_plans = bool(self.sizes.uses)
        usage = UsageSource(self.sizes.uses.values(), scenario)
        self.prometheus = sources.SimPrometheus(self.services.values(), usage, scenario.start)
        settings = (each.config.dynamic_application_sizing for each in scenario.setups)
        self._records = tuple({f"{VARIABLE}{each.variable_path}/" for each in settings})
        self.faults = Faults(scenario.faults, seed)
        self.wires = [
            Wire(self._handle, lambda to, n: to != NOMAD or self.nomad.admits(n), number)
            for number in range(1, scenario.agents + 1)
        ]
        # With one check and nothing going wrong, letting other tasks in would only cost time.
        several = max(len(checks), scenario.agents) > 1
        self._can_race = bool(scenario.faults or scenario.events or self.pools or several)
        self.groups = self.cluster.by_group if self.cluster else {}
        if self.cluster:
            self._connect(self.cluster)
        self.status: StatusProvider | None = None
        """That of the agent that started last."""
        self.bug: Exception | None = None
        self.before_counts_change: Callable[[LiveService], None] = lambda service: None

    def now(self) -> float:
        return self.scenario.start + trio.current_time()

    def populate(self) -> None:
        if self.cluster:
            self.cluster.populate()
        for job in self.scenario.setup.jobs.values():
            groups = []
            for group in job["TaskGroups"]:
                service = self.by_key.get((job["Namespace"], job["ID"], group["Name"]))
                groups.append(group | {"Count": service.spec.count} if service else group)
            self.state.register(job | {"TaskGroups": groups}, warm=True, source=source_at(0))
        self.sizes.populate()

    async def intercept(self, step: str, plugin: str, config: Config | None, first: bool) -> None:
        """Let a fault take over a plugin's call, or the configuring before the `first`."""
        service = self.by_key.get(key_of(config or {}))
        call = Call(step, trio.current_time(), service.spec.name if service else None)
        if kinds := self.faults.on_plugin(
            Call("configure", call.started) if first else call, plugin
        ):
            self.watchers.began(call)
            try:
                if "plugin-hangs" in kinds:
                    await trio.sleep_forever()
                # As the adapter of an installed plugin passes on whatever it raises.
                raise PluginError("RuntimeError: a simulated bug in a plugin")
            finally:
                self.watchers.ended(call)

    def _notice(self, event: AgentEvent) -> None:
        """A cloud is not told why it is scaled, nor of the count that a scale-in aims at."""
        if isinstance(event, Decided) and event.policy.resource:
            self.sizes.decided(event.decision)
        if not isinstance(event, Scaled) or event.shadow:
            return
        if (service := self.by_key.get(target_of(event.policy))) and service.spec.pool:
            scaling = Scaling(
                time=trio.current_time(),
                service=service.spec.name,
                before=event.action.basis.desired,
                count=event.action.count,
                reason=event.action.reason,
                dry_run=event.action.dry_run,
            )
            self.watchers.scaled(scaling)

    def _connect(self, cluster: SimCluster) -> None:
        def changing(node: SimNode, action: str, request: Request) -> None:
            pool, body = cluster.pool_of(node.id), request.json()
            self.watchers.changing(pool, node, action, request)
            node.asked = request.time
            if "autoscaler.aim" in (body.get("Meta") or {}):
                node.held_by = "agent"
            elif action == "drain" and not node.eligible and not body.get("MarkEligible"):
                node.held_by = "cordon"

        def evicted(node: SimNode, allocation: SimAllocation) -> None:
            self.watchers.evicted(cluster.pool_of(node.id), node, allocation)

        def killed(node: SimNode) -> None:
            if pool := cluster.pool_of(node.id):
                self.watchers.killed(pool)

        self.nomad.nodes = NodeRoutes(cluster.fleet, changing)
        cluster.fleet.on_drained, cluster.fleet.on_killed = evicted, killed
        cluster.before_change = lambda pool: self.before_counts_change(pool)
        for pool in cluster.pools.values():
            pool.on_terminate = partial(self.watchers.terminating, pool)
            pool.on_end_another = partial(self.watchers.ending_another, pool)

    async def _handle(self, request: Request) -> Response:
        try:
            return await self._exchange(request)
        except wire.Broken:
            raise
        except Exception as error:
            # The agent would shrug it off, and the run would pass on a world that is not working.
            self.bug = error
            raise

    async def _exchange(self, request: Request) -> Response:
        stalls = abandoned = False
        if request.server in (NOMAD, cloud.CLOUD):
            calls = [self._classify(request)]
            serve = partial(self._serve, calls[0], request)
        else:
            asked = self.prometheus.calls_in(request)
            calls, serve = list(asked), partial(self.prometheus.answer, request, asked)
        for call in calls:
            self.watchers.began(call)
        try:
            if self._can_race:
                await trio.lowlevel.checkpoint()
            # A tick sees the instances that start at its very instant, whichever task woke first.
            self.timers.catch_up()
            if effect := self.faults.on_request(calls):
                response = await self._suffer(effect, calls[0].kind, request, serve)
                if stalls := effect.ending == "stall":
                    # It can end in no other way.
                    return wire.stalled(response, partial(self._end, calls, abandoned=True))
            else:
                response = await serve(())
            for call in calls:
                call.status = response.status_code
            return response
        except trio.Cancelled:
            abandoned = True
            raise
        finally:
            if not stalls:
                self._end(calls, abandoned=abandoned)

    def _end(self, calls: Sequence[Call], *, abandoned: bool) -> None:
        for call in calls:
            call.abandoned = abandoned
            self.watchers.ended(call)

    async def _serve(self, call: Call, request: Request, spoilers: Sequence[Fault]) -> Response:
        if request.server == cloud.CLOUD:
            return self._answer(request)
        if spoilers:
            return wire.json_reply(NO_STATS)
        if call.kind == "stats":
            allocation = self.state.allocations.get(request.path.split("/")[4])
            call.has_data = allocation is not None and self._stats(allocation) is not NO_STATS
        return await self.nomad.handle(request)

    def _answer(self, request: Request) -> Response:
        if request.server == cloud.CLOUD:
            return cloud.answer(self.groups.get(request.json()["group"]), request)
        return self.nomad.answer(request)

    async def _suffer(self, effect: Effect, kind: str, request: Request, serve: _Serve) -> Response:
        writes = kind in WRITES or (kind in ("lock", "record") and request.method != "GET")
        if effect.delay and writes and effect.reaches_the_server:
            response = await self._land_late(request, effect.delay)
        else:
            if effect.delay:
                await trio.sleep(effect.delay)
            match effect.ending:
                case "refuse":
                    raise wire.refused()
                case "hang":
                    await trio.sleep_forever()
                case "cut":
                    raise wire.cut()
                case "error":
                    return wire.reply(effect.status, "a simulated error")
            response = await serve(effect.spoilers)
        if effect.ending == "lost-reply":
            raise wire.cut()
        return response

    async def _land_late(self, request: Request, delay: float) -> Response:
        """A write on its way lands whether or not its sender is still waiting."""
        replies, landed = [], trio.Event()

        def land() -> None:
            replies.append(self._answer(request))
            landed.set()

        self.timers.after(delay, land)
        await landed.wait()
        return replies[0]

    def _classify(self, request: Request) -> Call:
        path = request.path
        service: LiveService | None = None
        size = None
        if request.server == cloud.CLOUD:
            kind, service = path, self.groups.get(request.json()["group"])
        elif path.startswith("/v1/job/"):
            name, action = job_route(path)
            namespace = request.params.get("namespace", "default")
            if action == "plan" or request.method == "GET":
                kind, service = _JOB_CALLS.get(action, "job"), self._by_job.get((namespace, name))
            else:
                kind = "scale"
                service = self.by_key.get((namespace, name, request.json()["Target"]["Group"]))
        elif path.startswith("/v1/client/"):
            kind, service = "stats", self._service_of(path.split("/")[4])
        elif path.startswith("/v1/allocation/"):
            kind, service = "job", self._service_of(path.split("/")[3])
        elif path.startswith("/v1/deployment/"):
            job = self.state.deployments.jobs.get(path.rpartition("/")[2])
            kind, service = "deployment", self._by_job.get((job.namespace, job.id)) if job else None
        elif path == "/v1/jobs" and request.params.get("filter") == server.WITH_TASK_POLICIES:
            kind = "search"
        elif path == "/v1/jobs" and request.method != "GET":
            size = self.sizes.changed_by(request)
            kind, service = "register", self.by_key.get(size[0][:3]) if size else None
        elif request.params.get("filter") == server.WITH_KILLS:
            kind = "kills"
        elif path.startswith(self._records):
            kind = "record"
        elif path in LISTS and "prefix" in request.params:
            kind = "index"
        elif path in _OF_THE_CLUSTER or path.startswith(("/v1/node/", "/v1/acl/polic")):
            kind = "nodes" if request.method == "GET" else "drain"
            if self.cluster and path.startswith("/v1/node/"):
                service = self.cluster.pool_of(path.split("/")[3])
        elif path.startswith("/v1/var"):
            kind = "pauses" if PAUSES in request.params.get("prefix", path) else "lock"
        elif path == server.EVENTS_PATH:
            kind = "events"
        elif path == server.LIST_PATH:
            kind = "list"
        else:
            kind, service = "policy", self._owner_of(path.rpartition("/")[2])
        return Call(kind, request.time, service.spec.name if service else None, request, size=size)

    def _service_of(self, allocation_id: str) -> LiveService | None:
        allocation = self.state.allocations.get(allocation_id)
        return self.by_key.get(allocation.group.key) if allocation else None

    def _owner_of(self, policy_id: str) -> LiveService | None:
        if policy_id not in self._by_policy:
            found = ((s, self.state.group(key).policy) for key, s in self.by_key.items() if key[0])
            self._by_policy = {policy["ID"]: service for service, policy in found if policy}
        return self._by_policy.get(policy_id)

    def siblings(self, name: str) -> Sequence[str]:
        """The services of the same job, which share its status."""
        return [name] if name in self.pools else self._siblings[self.services[name].spec.key[:2]]

    def _counts_changed(self, group: SimTaskGroup) -> None:
        if service := self.by_key.get(group.key):
            self.before_counts_change(service)
            service.set_counts(trio.current_time(), group.count, group.serving)
            self.sizes.group_changed(group)

    def _stats(self, allocation: SimAllocation) -> Json:
        if (service := self.by_key.get(allocation.group.key)) is None:
            return NO_STATS
        return allocation_stats(service, allocation, trio.current_time(), self.now())

    def _scaled(self, group: SimTaskGroup, event: Json) -> None:
        if (service := self.by_key.get(group.key)) is None:
            return
        dry_run = event["Count"] is None
        earlier = (each["Count"] for each in itertools.islice(group.events, 1, None))
        last_set = next((each for each in earlier if each is not None), service.spec.count)
        scaling = Scaling(
            time=trio.current_time(),
            service=service.spec.name,
            before=event["PreviousCount"],
            count=event["Meta"]["nomad_autoscaler.dry_run.count"] if dry_run else event["Count"],
            reason=event["Message"],
            dry_run=dry_run,
            after_release=last_set != event["PreviousCount"],
        )
        self.watchers.scaled(scaling)
