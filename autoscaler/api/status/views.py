"""The values that the status routes serve. These classes are also their OpenAPI description.

A field may be added, and never renamed or removed. Times are Unix seconds.
"""

from attrs import frozen

from autoscaler.decide.reasoning import Step
from autoscaler.ha.peers import Peer
from autoscaler.text.about import about

STATES = {
    "steady": "No change is wanted.",
    "scaling": "A change is being made, or has just been.",
    "would-scale": "A change is wanted, but this is a dry run or a shadow.",
    "converging": "The count that is wanted has been set, and is not running yet.",
    "warming-up": "It does not shrink while allocations that have just started are set aside, or "
    "while a task has too little history.",
    "advised": "Another size is advised for a task, and is not applied. The reason says why.",
    "cooldown": "A change is wanted, and waits for the cooldown.",
    "veto": "One check wants to shrink, and another holds it back.",
    "stabilizing": "A change is wanted, and has not been for long enough.",
    "rate-limited": "A change is wanted, and waits for a rate limit.",
    "partial-data": "A check's answer is incomplete, so it may grow the target and not shrink it.",
    "stale-reading": "A change is wanted, on data from before the count last changed.",
    "one-way": "A change is wanted in a direction that is disabled.",
    "panic": "After a burst, it does not shrink for a while.",
    "idle": "It is at zero and not activated, or waits for the idle period to go there.",
    "bounds": "A check wants to go past min or max.",
    "schedule": "The policy, or every check, is outside its schedule.",
    "unsettled": "A change is wanted, and waits for capacity to arrive or leave.",
    "blocked": "The target will not take a change now, as during a deployment.",
    "release-failed": "A release has failed, and a scale call would roll it out further.",
    "not-scalable": "The job is periodic or parameterized, or a scale call would rerun its work.",
    "paused": "An operator has paused it.",
    "pinned": "An operator has pinned its count, or one of its limits.",
    "draining": "No further change is wanted, and nodes are on their way out.",
    "stopped": "The job is stopped.",
    "failed-check": "A query or a strategy failed, and that holds it back.",
    "no-status": "The target cannot be read, or does not exist.",
    "scale-failed": "The last scale call failed.",
    "starting": "It has not been evaluated yet, or waits to learn whether it is paused.",
    "standby": "This agent does not hold the lock for it.",
    "disabled": "It is not meant to run.",
    "invalid": "It has errors, and no earlier version to run.",
}
SEVERITIES = ("error", "warning", "ok", "off")
"""Worst first."""


@frozen(kw_only=True)
class Paused:
    """An operator's pause."""

    since: float | None
    until: float | None = about("Null until it is resumed.")
    only: str | None = about("scale-in, scale-out, or null for both.")
    by: str = about("As the operator's own machine gave it; it is not verified.")
    reason: str


@frozen(kw_only=True)
class Pinned:
    """An operator's pin. It may have yet to begin."""

    since: float
    until: float
    min: int | None
    max: int | None = about("Equal to min if the count itself is pinned.")
    by: str = about("As for a pause.")
    reason: str


@frozen(kw_only=True)
class ResizeView:
    """A task's latest resize by an agent."""

    time: float
    before: int
    after: int
    failure: str = about("What has gone wrong since. Empty if nothing has.")


@frozen(kw_only=True)
class Size:
    """What each allocation of a task reserves of one resource, and the advice on that."""

    resource: str = about("cpu or mem.")
    unit: str = about("MHz or MB. Every size of the policy is in it.")
    min: int
    max: int | None = about("Null if the policy sets none.")
    reserved: int | None = about("Null until the job has been read.", None)
    advised: int | None = about("Within min and max, applied or not. Null without any.", None)
    reason: str = about("What the advice rests on.", "")
    confidence: str | None = about("none, low, medium or high.", None)
    typical: float | None = about("As is peak, its use. Null without a sample.", None)
    peak: float | None = None
    at_risk: bool = about("It has been killed at this size, or comes close to its limit.", False)
    only_advises: str | None = about("Why no advice is applied. Null if it may be.", None)
    last_resize: ResizeView | None = about("Null unless the policy applies its advice.", None)


@frozen(kw_only=True)
class Summary:
    """A policy's row in the list."""

    id: str
    name: str
    source: str = about("nomad or file.")
    state: str = about("One of the states that the description of this API lists.")
    severity: str = about("error, warning, ok or off.")
    reason: str = about("Why it is in that state.")
    note: str | None = about("What matters more than its state, such as a standing fault.", None)
    errors: tuple[str, ...] = about("What is wrong in its newest version, with the place.", ())
    target: str | None = about("What it scales.", None)
    desired: int | None = about("The latest that could be read, as is running.", None)
    running: int | None = None
    wanted: int | None = about(
        "What the checks and limits ask for, held back or not. Null if a failed check leaves "
        "that unknown.",
        None,
    )
    min: int | None = about("As is max, the one in force, after any pin or schedule.", None)
    max: int | None = None
    own_min: int | None = about("As is own_max, what the policy itself says.", None)
    own_max: int | None = None
    cooldown_left: float = about("In seconds.", 0.0)
    evaluated_at: float | None = None
    stalled: bool = about("No evaluation has been clean for three intervals and a minute.", False)
    dry_run: bool = False
    pause: Paused | None = None
    pin: Pinned | None = None
    pause_key: str | None = about(
        "Its pause's variable, below the agent's pause_path. Policies of one name and source "
        "share it. Null for a file that does not parse.",
        None,
    )
    size: Size | None = about(
        "Null unless it runs and sizes a task. Its counts and limits above are then null.", None
    )


@frozen(kw_only=True)
class CheckView:
    """One check, as of the latest evaluation."""

    name: str
    group: str
    source: str | None
    query: str | None
    strategy: str = about("With its keys, if it is built in.")
    vote: str = about("up, down, none, failed, or skipped if it was not run.")
    value: float | None = about("The newest point of its query.", None)
    count: int | None = about("The count or size that it votes for, within min and max.", None)
    reason: str = ""


@frozen(kw_only=True)
class Trouble:
    """A condition: a fault or warning that stands."""

    message: str
    cause: str
    since: float


@frozen(kw_only=True)
class DrainView:
    """A node that is being removed."""

    node: str
    node_id: str
    instance: str
    stage: str = about("draining, drained or terminating.")
    deadline: float | None = about("After this its work is no longer waited for.")
    waiting_for: str = about("The work that it still waits for, if any.", "")
    reason: str = about("Why this node goes.", "")


@frozen(kw_only=True)
class JobView:
    """How many nodes one job's work amounts to."""

    job: str = about("Its namespace and ID.")
    running: int = about("Its allocations on the group's usable nodes.")
    blocked: int
    nodes: float = about("How many new nodes those would fill, if they packed perfectly.")
    left_out: str = about("Why more nodes would not place its blocked work, if they would not.")


@frozen(kw_only=True)
class NodeView:
    """Whether a node would go in a scale-in, and why."""

    node: str
    node_id: str
    goes: bool
    reason: str


@frozen(kw_only=True)
class NodePlan:
    """What a node group's work needs, and which nodes would go."""

    needed: int | None = about("The value of nodes_needed, if the policy asks for it.")
    jobs: tuple[JobView, ...] = about("The 20 that weigh most in it, the blocked ones first.")
    nodes: tuple[NodeView, ...] = about("Those that would go, in order, and then the others.")


@frozen(kw_only=True)
class Happening:
    """An entry of the decision log."""

    time: float
    kind: str = about("scaled, would-scale, failed, held, or observed for someone else's change.")
    reason: str
    before: int | None
    count: int | None
    state: str | None = about("For held, the state that began. For a size, resized or undone.")
    wanted: int | None = about("For a change that a shadow observed, what it would have set.")
    unit: str | None = about("MHz or MB, if before and count are a task's sizes.", None)


@frozen(kw_only=True)
class Metric:
    """One check's values, at the times of the samples."""

    check: str
    values: tuple[float | None, ...]


@frozen(kw_only=True)
class Samples:
    """One entry in each list for each recent evaluation, oldest first. Null is a gap."""

    times: tuple[float, ...] = ()
    desired: tuple[float | None, ...] = about("For a task's size, what is reserved.", ())
    running: tuple[float | None, ...] = about("For a task's size, only gaps.", ())
    wanted: tuple[float | None, ...] = about("For a task's size, what is advised.", ())
    metrics: tuple[Metric, ...] = about("Those of the first four checks that have a query.", ())


@frozen(kw_only=True)
class Comparison:
    """How a shadow's decisions compare with the real changes."""

    would_scale: int = about("How often the shadow would have scaled.")
    agreed: int = about("Real changes to the count that it would have chosen.")
    differed: int = about("Real changes to another.")


@frozen(kw_only=True)
class Detail(Summary):
    """One policy in depth."""

    warnings: tuple[str, ...] = about("About its newest version.", ())
    interval: float | None = None
    checks: tuple[CheckView, ...] = about("As of the latest evaluation.", ())
    steps: tuple[Step, ...] = about("From the metrics to the final count.", ())
    troubles: tuple[Trouble, ...] = about("The faults that stand.", ())
    drains: tuple[DrainView, ...] = ()
    node_plan: NodePlan | None = about("For a node group that counts its work or shrinks.", None)
    history: tuple[Happening, ...] = about("Newest first.", ())
    samples: Samples = Samples()
    shadow: Comparison | None = about("Null unless the agent is a shadow.", None)


@frozen(kw_only=True)
class PeerView:
    """Another agent that shares the lock."""

    id: str = about("For the parameter agent.")
    name: str
    address: str | None = about("As it has published it.")

    @classmethod
    def of(cls, peer: Peer) -> "PeerView":
        return cls(id=peer.id, name=peer.name, address=peer.address or None)

    def __str__(self) -> str:
        return str(Peer(self.name, address=self.address or ""))


@frozen(kw_only=True)
class AgentView:
    """The agent as a whole."""

    version: str
    time: float = about("The agent's clock.")
    role: str = about("single, leader, standby or shadow.")
    problems: tuple[str, ...] = about("What is wrong with the agent as a whole.")
    pausing: bool | None = about("Whether it may read pauses. Null until Nomad has said.")
    pause_namespace: str
    pause_path: str
    name: str = about("As its entries in the decision log give it.", "")
    has_policies: bool = about("False while a source's policies are unread, or may be stale.", True)
    shards: int | None = about("Null without high availability.", None)
    standby_reason: str | None = about("For a standby, what it knows of who is scaling.", None)
    leader: PeerView | None = about("For a standby, the agent that holds the lock.", None)


@frozen(kw_only=True)
class Tally:
    """The number of policies of each severity."""

    error: int
    warning: int
    ok: int
    off: int


@frozen(kw_only=True)
class Page:
    """A page of the list of policies."""

    agent: AgentView
    severities: Tally = about("Of all policies, whatever the filters.")
    matched: int
    next_offset: int | None = about("Null on the last page.")
    policies: tuple[Summary, ...]
    hidden: int = about("Those that match q, and that another filter leaves out.", 0)


@frozen(kw_only=True)
class One:
    """The reply about one policy."""

    agent: AgentView
    policy: Detail


@frozen(kw_only=True)
class Agents:
    """The agents that share the lock."""

    agent: AgentView
    others: tuple[PeerView, ...]
    gaps: tuple[str, ...] = about("Why there may be more.")


@frozen(kw_only=True)
class Search:
    """The filters and the page that a request for the list asks for."""

    text: str = ""
    """Words, each a part of a name, a target or a state, or the start of an ID."""
    states: tuple[str, ...] = ()
    severities: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    by_name: bool = False
    offset: int = 0
    limit: int = 100

    def finds(self, id: str, *labels: str) -> bool:
        """By its words alone."""
        text = " ".join(labels).casefold()
        return all(word in text or id.startswith(word) for word in self.text.casefold().split())

    def admits(self, state: str, severity: str, source: str) -> bool:
        wanted = (state, self.states), (severity, self.severities), (source, self.sources)
        return all(not some or each in some for each, some in wanted)
