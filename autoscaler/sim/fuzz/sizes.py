"""Writes a scenario from a seed: jobs whose tasks are sized, through releases and faults."""

import random
from collections.abc import Iterator

from attrs import define, evolve, frozen

from autoscaler.sim.fuzz.writing import block, event
from autoscaler.sim.scenario.job_events import COMMANDS
from autoscaler.sim.scenario.timed_blocks import FAULTS, POOL_CALLS

STORM = 900
"""Seconds within which every fault ends, and every event and change of use happens."""
CALM = 2700
"""Enough for a task to be grown step by step, and for half an hour of a surge to be read."""
_TTL = 120
_MOST = 8192
_RESOURCES = (("memory",), ("memory",), ("cpu",), ("cpu", "memory"), ("cpu", "memory"))
_EVENTS = (
    *("release", "release", "deployment", "edit", "scale", "pause", "room"),
    *("reload", "crash", "crash", "restart"),
)


@frozen(kw_only=True)
class _Size:
    """One resource of one task."""

    name: str
    reserved: int
    use: int
    low: int
    high: int
    applies: bool
    in_file: bool
    strategy: str

    @property
    def label(self) -> str:
        return "cpu" if self.name == "cpu" else "mem"


@frozen(kw_only=True)
class _Job:
    name: str
    count: int
    update: str
    tasks: dict[str, list[_Size]]
    counted_by: str
    """The query of its count policy, if it has one."""

    @property
    def service(self) -> str:
        return f'service = "{self.name}"'


def scenario_text(seed: int) -> str:
    return "\n\n".join(_SizeWriter(random.Random(f"{seed}/sizes")).parts()) + "\n"


@define
class _SizeWriter:
    chance: random.Random
    agents: int = 1
    shards: int = 1

    def parts(self) -> Iterator[str]:
        chance = self.chance
        self.agents, self.shards = chance.choice(((1, 1),) * 6 + ((2, 1), (2, 2)))
        names = ("web", "api", "jobs")[: chance.choice((1, 2, 2, 3))]
        jobs = {name: self._plan(name) for name in names}
        yield f'version = 1\nduration = "{STORM + CALM}s"'
        yield from [f"agents = {self.agents}"] * (self.agents > 1)
        yield self._config()
        for job in jobs.values():
            yield from (_jobspec(job), *_policy_files(job), self._service(job))
        yield from (self._fault(names) for _ in range(chance.randint(0, 4)))
        times = sorted(self._time() for _ in range(chance.randint(0, 6)))
        yield from (self._event(at, jobs) for at in times)
        for job in jobs.values():
            yield event("room", STORM - 1, job.service)
            yield event("deployment", STORM, job.service, 'do = "resume"')
            yield from _expectations(job)

    def _time(self) -> float:
        """Half of them soon after the first resizes, because bugs live where things overlap."""
        return round(self.chance.uniform(0, self.chance.choice((150, STORM - 200))), 2)

    def _config(self) -> str:
        chance = self.chance
        sizing = (
            f"apply = {str(chance.random() < 0.9).lower()}",
            f"max_parallel = {chance.choice((1, 1, 2))}",
            'metrics_preload_threshold = "30h"',
        )
        locking = f'enabled = true\nlock_ttl = "{_TTL}s"\nlock_delay = "5s"\nshards = {self.shards}'
        return block(
            "agent",
            'nomad { block_query_wait_time = "3m" }',
            block("dynamic_application_sizing", *sizing),
            block("high_availability", locking) * (self.agents > 1),
        )

    def _plan(self, name: str) -> _Job:
        chance = self.chance
        update = [
            f"max_parallel = {chance.choice((1, 1, 3))}",
            f'min_healthy_time = "{chance.choice((10, 10, 45))}s"',
            f'progress_deadline = "{chance.choice((0, 120, 180))}s"',
            chance.choice(("", "", "auto_revert = true")),
            chance.choice(("", "", "", "canary = 1\nauto_promote = true")),
        ]
        tasks = {
            task: [self._size(each) for each in chance.choice(_RESOURCES)]
            for task in ("app", "proxy")[: chance.choice((1, 1, 1, 2))]
        }
        queries = ("", "", f"{name}_load", f"{name}_load", "avg_cpu-allocated")
        return _Job(
            name=name,
            count=chance.randint(1, 3),
            update=block("update", *update),
            tasks=tasks,
            counted_by=chance.choice(queries),
        )

    def _size(self, name: str) -> _Size:
        chance, use = self.chance, self.chance.randint(100, 400)
        others = ("app-sizing-max", "app-sizing-percentile")
        return _Size(
            name=name,
            reserved=round(use * chance.choice((1.05, 1.3, 4, 4, 10))),
            use=use,
            low=chance.choice((0, 0, 50, 2 * use)),
            high=chance.choice((_MOST, _MOST, _MOST, 3 * use)),
            applies=chance.random() < 0.9,
            in_file=chance.random() < 0.2,
            strategy=chance.choice(others) if chance.random() < 0.2 else "",
        )

    def _service(self, job: _Job) -> str:
        chance = self.chance
        lines = [f'startup = "{chance.randint(0, 20)}s"']
        if job.counted_by:
            steps = (_step(self._time(), chance.randint(50, 350)) for _ in range(3))
            measures = "utilization" if "allocated" in job.counted_by else "needed"
            lines += ["capacity = 100", block("load", "base = 150", *steps)]
            lines += [block('metric "load"', f'measures = "{measures}"')]
        for task, sizes in job.tasks.items():
            history = f'history = "{chance.choice((2, 26, 26, 26, 26, 26))}h"'
            lines.append(block(f'task "{task}"', history, *map(self._use, sizes)))
        return block(f'service "{job.name}"', *lines)

    def _use(self, size: _Size) -> str:
        chance, use = self.chance, size.use
        burst = f'at = "{self._time()}s"', f'lasts = "{chance.choice((70, 200))}s"', f"add = {use}"
        changes = (
            *("", ""),
            _step(self._time(), round(use * chance.choice((0.5, 1.6, 2.5)))),
            block("burst", *burst),
            block("startup", 'lasts = "20s"', f"add = {round(use * chance.choice((0.1, 1.5)))}"),
        )
        return block(size.name, f"base = {use}", chance.choice(changes))

    def _fault(self, names: tuple[str, ...]) -> str:
        chance, at = self.chance, self.chance.choice((0, self._time(), self._time()))
        kind = chance.choice([*FAULTS, "latency", "lost-reply"])
        places = [each for each in FAULTS[kind][0] if each not in POOL_CALLS]
        lasts = min(chance.choice((5, 40, 200, 700)), STORM - at)
        is_partition = self.agents > 1 and not kind.startswith("plugin") and chance.random() < 0.5
        return block(
            f'fault "{kind}"',
            f'at = "{at}s"\nlasts = "{lasts:.2f}s"\non = "{chance.choice(places)}"',
            chance.choice(("", "", f'service = "{chance.choice(names)}"')),
            chance.choice(("", "", "rate = 0.3", "rate = 0.7")),
            f'delay = "{chance.choice((0.2, 1.5, 4, 19, 45))}s"' * (kind == "latency"),
            f"status = {chance.choice((403, 429, 500, 504))}" * (kind == "error"),
            self._anyone() * is_partition,
        )

    def _anyone(self) -> str:
        return f"on_agent = {self.chance.randint(1, self.agents)}"

    def _event(self, at: float, jobs: dict[str, _Job]) -> str:
        chance = self.chance
        job, kind = jobs[chance.choice(list(jobs))], chance.choice(_EVENTS)
        keeps = [f"preserve_{each} = true" for each in ("counts", "resources") if self._mostly()]
        match kind:
            case "release":
                factor = chance.choice((0.5, 1, 1.8))
                how = f'release = "{chance.choice(("healthy", "healthy", "crashing"))}"'
                return event("deploy", at, job.service, how, f"use {{ memory = {factor} }}", *keeps)
            case "edit":
                tasks = {name: list(map(self._edited, each)) for name, each in job.tasks.items()}
                jobs[job.name] = job = evolve(job, tasks=tasks)
                return event("deploy", at, _jobspec(job), *keeps)
            case "deployment":
                return event(kind, at, job.service, f'do = "{chance.choice((*COMMANDS, "fail"))}"')
            case "scale" | "room":
                return event(kind, at, job.service, f"count = {chance.randint(1, 4)}")
            case "pause":
                return event(kind, at, job.service, f'lasts = "{chance.choice((60, 200))}s"')
            case "reload":
                edits = (self._config(), self._config(), 'broken = "config"', "times = 5")
                return event(kind, at, chance.choice(edits))
        return event(kind, at, f'down = "{chance.choice((0, 20, 190))}s"', self._anyone())

    def _mostly(self) -> bool:
        return self.chance.random() < 0.6

    def _edited(self, size: _Size) -> _Size:
        if size.in_file:
            return size
        return evolve(size, applies=self._mostly(), low=self.chance.choice((0, 2 * size.use)))


def _step(at: float, to: int) -> str:
    return block("step", f'at = "{at}s"', f"to = {to}")


def _jobspec(job: _Job) -> str:
    tasks = (
        block(
            f'task "{name}"',
            block("resources", *(f"{each.name} = {each.reserved}" for each in sizes)),
            *(
                block(f'scaling "{each.label}"', *_policy(each))
                for each in sizes
                if not each.in_file
            ),
        )
        for name, sizes in job.tasks.items()
    )
    group = block('group "app"', f"count = {job.count}", job.update, _count_policy(job), *tasks)
    return block(f'job "{job.name}"', group)


def _count_policy(job: _Job) -> str:
    if not job.counted_by:
        return ""
    how = 'source = "prometheus"\nstrategy "pass-through" {}'
    if "allocated" in job.counted_by:
        how = 'strategy "target-value" { target = 60 }'
    check = block('check "load"', f'query = "{job.counted_by}"', how)
    policy = block("policy", 'evaluation_interval = "45s"', 'cooldown = "1m"', check)
    return block("scaling", "min = 1", "max = 4", policy)


def _policy(size: _Size, target: str = "") -> tuple[str, ...]:
    check = block('check "use"', f'strategy "{size.strategy}" {{}}') * bool(size.strategy)
    settings = f"apply = {str(size.applies).lower()}", 'cooldown = "2m"'
    return f"min = {size.low}", f"max = {size.high}", block("policy", *settings, check, target)


def _policy_files(job: _Job) -> Iterator[str]:
    for task, sizes in job.tasks.items():
        for size in (each for each in sizes if each.in_file):
            names = f'Job = "{job.name}"', 'Group = "app"', f'Task = "{task}"'
            policy = _policy(size, block('target "app-sizing-nomad"', *names))
            kind = f'enabled = true\ntype = "vertical_{size.label}"'
            yield block(f'scaling "{job.name}-{task}-{size.label}"', kind, *policy)


def _expectations(job: _Job) -> Iterator[str]:
    for task, sizes in job.tasks.items():
        still = (block(each.name, "resizes = 0") for each in sizes)
        span = f'from = "{STORM + CALM - 300}s"'
        yield block(
            f'expect "{job.name}/{task} rests"', job.service, f'task = "{task}"', span, *still
        )
