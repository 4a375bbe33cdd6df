"""What `rightsize` finds, as -json prints it. A field is never renamed or removed."""

from collections.abc import Mapping, Sequence

from attrs import Factory, field, frozen

from autoscaler.decide.sizing.values import Confidence, Resource, TaskKey


@frozen(kw_only=True)
class ResourceLine:
    """One resource of one task. All amounts but `saving` are for one allocation."""

    unit: str
    """MHz, MB or cores."""
    reserved: int
    typical: float | None
    peak: float | None
    advice: int
    confidence: Confidence
    reason: str
    missing: str
    """What the data lacks, if that keeps it from shrinking."""
    saving: int
    """In MHz or MB, over the running allocations. Growth is negative."""

    @property
    def changes(self) -> bool:
        return self.advice != self.reserved


@frozen(kw_only=True)
class TaskLine:
    """One task."""

    namespace: str
    job: str
    group: str
    task: str
    allocations: int
    """Those that are running."""
    at_risk: bool
    kills: int
    memory: ResourceLine
    cpu: ResourceLine
    memory_max: int
    """0 if it is not set, and -1 for no limit."""
    monthly_saving: float | None = None

    @property
    def key(self) -> TaskKey:
        return TaskKey(self.namespace, self.job, self.group, self.task)

    @property
    def name(self) -> str:
        return "/".join(self.key[self.namespace == "default" :])

    @property
    def resources(self) -> dict[Resource, ResourceLine]:
        return {Resource.MEMORY: self.memory, Resource.CPU: self.cpu}

    @property
    def changes(self) -> bool:
        return self.memory.changes or self.cpu.changes


@frozen(kw_only=True)
class Total:
    """One resource over all running allocations, in MHz or MB."""

    reserved: int
    freed: int
    added: int


@frozen(kw_only=True)
class Totals:
    """Sums over all tasks, also those that -limit leaves out."""

    tasks: int
    to_change: int
    at_risk: int
    memory: Total
    cpu: Total
    monthly_saving: float | None


@frozen
class Chart:
    """The largest use and reservation in each of a period's equal parts, in the line's unit."""

    use: Sequence[float | None]
    reserved: Sequence[float | None]
    kills: Sequence[float]


@frozen(kw_only=True)
class Findings:
    """The advice for all tasks."""

    basis: str
    """`history` or `glance`."""
    since: float
    until: float
    tasks: tuple[TaskLine, ...]
    totals: Totals
    notes: tuple[str, ...]
    gaps: tuple[str, ...]
    """What could not be read."""
    charts: Mapping[TaskKey, Mapping[Resource, Chart]] = field(default=Factory(dict), repr=False)

    @property
    def is_a_glance(self) -> bool:
        return self.basis == "glance"
