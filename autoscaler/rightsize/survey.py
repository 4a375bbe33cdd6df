"""Reads every task's size and use, and ranks the advice."""

from collections.abc import Callable, Mapping, Sequence

from attrs import define, field, frozen

from autoscaler.config.agent import ApplicationSizing
from autoscaler.decide.sizing.values import STEP, Resource, SizingRule, TaskKey
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.nodes import NodeClient
from autoscaler.rightsize import advising, glance, savings
from autoscaler.rightsize.history import History
from autoscaler.rightsize.inventory import DEADLINE, Inventory, Task
from autoscaler.rightsize.observations import Observed
from autoscaler.rightsize.savings import Price, Rates
from autoscaler.rightsize.views import Chart, Findings, TaskLine
from autoscaler.rightsize.wording import counted
from autoscaler.sources.prometheus.api import QueryApi
from autoscaler.tasks.deadline import Failed, bounded

# The part of the progress bar that is for reading the jobs.
_FOR_THE_JOBS = 0.15
_TO_HAVE_SERIES = (
    "Nomad's clients need telemetry { publish_allocation_metrics = true, prometheus_metrics = "
    "true }, and Prometheus must scrape each of them"
)


@frozen(kw_only=True)
class Request:
    """What `rightsize` is asked for."""

    namespaces: Sequence[str] = ("*",)
    job: str | None = None
    settings: ApplicationSizing = field(factory=ApplicationSizing)
    span: float
    deadline: float
    """For each request to Prometheus."""
    prices: Sequence[Price] = ()
    wants_charts: bool = False


async def survey(
    request: Request,
    nomad: NomadClient,
    source: QueryApi | None,
    now: float,
    progress: Callable[[float], None],
) -> Findings:
    """Raise PluginError if Nomad or Prometheus cannot be asked at all."""
    end = now // STEP * STEP
    start, settings = end - max(request.span // STEP, 1) * STEP, request.settings
    history = source and History(
        source=source, settings=settings, start=start, end=end, deadline=request.deadline
    )
    if history:
        await history.check()
    cluster = Inventory(nomad)
    await cluster.read(request.namespaces, request.job, lambda done: progress(done * _FOR_THE_JOBS))
    tasks, notes, gaps = cluster.tasks, cluster.notes, cluster.gaps
    lines = _Lines(request, await _rates(nomad, request.prices, gaps), start, end, now)

    def advance(done: float) -> None:
        progress(_FOR_THE_JOBS + done * (1 - _FOR_THE_JOBS))

    if history:
        await history.read(tasks, lines.take, advance)
        for why, count in history.gaps.items():
            gaps.append(f"the history of {counted(count, 'task')} is incomplete: {why}")
        if tasks and not lines.have_samples and not history.gaps:
            notes.append(f"Prometheus has no series of any of these tasks. {_TO_HAVE_SERIES}")
            history, lines = None, _Lines(request, lines.rates, start, end, now)
    if not history:
        gaps += await glance.read(nomad, tasks, now, lines.take, advance)
    totals = savings.totals_of(lines.found, tasks)
    return Findings(
        basis="history" if history else "glance",
        since=start if history else now,
        until=end if history else now,
        tasks=tuple(savings.ranked(lines.found, totals)),
        totals=totals,
        notes=(*notes, *lines.notes(is_a_glance=not history)),
        gaps=tuple(gaps),
        charts=lines.charts if history else {},
    )


@define
class _Lines:
    """Advises on each task as its samples arrive, and lets go of them."""

    request: Request
    rates: Rates
    start: float
    end: float
    now: float
    found: list[TaskLine] = field(factory=list)
    charts: dict[TaskKey, dict[Resource, Chart]] = field(factory=dict)
    have_samples: bool = False
    _unseen: int = 0
    _with_cache: int = 0
    _unpriced: int = 0

    def take(self, task: Task, seen: Mapping[Resource, Observed]) -> None:
        rule = SizingRule(evaluate_after=self.request.settings.evaluate_after)
        line = savings.priced(advising.line_of(task, seen, rule, self.now), task, self.rates)
        self.found.append(line)
        self.have_samples |= (is_seen := any(each.samples for each in seen.values()))
        self._unseen += bool(task.holders) and not is_seen
        self._with_cache += seen[Resource.MEMORY].has_page_cache
        self._unpriced += bool(self.request.prices and task.running) and line.monthly_saving is None
        if self.request.wants_charts and is_seen:
            self.charts[task.key] = {
                resource: advising.chart_of(task, resource, each, self.start, self.end)
                for resource, each in seen.items()
            }

    def notes(self, *, is_a_glance: bool) -> list[str]:
        stats = "Nomad's clients need telemetry { publish_allocation_metrics = true }"
        counts = {
            "no use is known for {} with running allocations. {why}": self._unseen,
            "the memory of {} has the page cache in it, as the driver gives no RSS. So it grows "
            "only after a kill": self._with_cache,
            "the money leaves out {} on nodes without a price": self._unpriced,
        }
        why = stats if is_a_glance else f"A new one takes five minutes to show. {_TO_HAVE_SERIES}"
        return [text.format(counted(n, "task"), why=why) for text, n in counts.items() if n]


async def _rates(nomad: NomadClient, prices: Sequence[Price], gaps: list[str]) -> Rates:
    nodes = await bounded(DEADLINE, NodeClient(nomad).nodes) if prices else []
    if isinstance(nodes, Failed):
        gaps.append(f"cannot read the nodes, so there is no money: {nodes.reason}")
        return {}
    return savings.rates_of(nodes, prices)
