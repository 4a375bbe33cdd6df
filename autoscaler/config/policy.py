"""The one parser of policies, whether they come from a file, a jobspec or Nomad's API."""

from attrs import evolve, field, frozen

from autoscaler.config import policy_lint, sizing, threshold_lint
from autoscaler.config.agent import PLUGIN_KINDS
from autoscaler.config.behavior import read_behavior, read_to_zero, warn_of_idle_thresholds
from autoscaler.config.checks import read_checks, read_on_error
from autoscaler.config.document import Body, Packed
from autoscaler.config.limits import MOST_PROBLEMS
from autoscaler.config.origins import Binary
from autoscaler.config.problems import Problem, Problems, suggest
from autoscaler.config.reader import Dialect, Reader
from autoscaler.config.rules import Rules
from autoscaler.config.schedules import read_policy_schedules
from autoscaler.config.target import read_common_keys, read_target
from autoscaler.config.tenancy import Tenant
from autoscaler.config.timeouts import read_timeouts, warn_of_a_short_scale, with_time_to_drain
from autoscaler.decide.policy import NO_MAX, SIZING_TYPES, OnError, Policy
from autoscaler.decide.sizing.values import Resource, TaskKey
from autoscaler.sdk import Config

TYPES = ("cluster", "horizontal", *SIZING_TYPES)
_POLICY_KEYS = (
    *("evaluation_interval", "cooldown", "cooldown_on_scale_up", "on_check_error"),
    *("schedule", "timeouts", "target", "check", "behavior", "scale_to_zero"),
)


@frozen(kw_only=True, weakref_slot=False)
class PolicyDraft:
    """A `scaling` block that has not been checked."""

    id: str
    name: str
    _body: Body | Packed
    dialect: Dialect
    owner: Config = field(factory=dict)
    """The Namespace, Job and Group, and any Task and Resource, of its block. Empty for a file."""
    default_min: int = 0
    namespace_is_known: bool = True
    """False in a jobspec file that leaves it to a variable."""
    unknown: Problem | None = None
    """The first value that it needs and that only Nomad can work out."""

    @property
    def body(self) -> Body:
        return self._body.unpack() if isinstance(self._body, Packed) else self._body

    @property
    def origin(self) -> str:
        return "nomad" if self.dialect is Dialect.JOBSPEC else "file"


@frozen
class ParsedPolicy:
    """A checked `scaling` block: the policy to run, if any, and its problems."""

    policy: Policy | None
    """None if the policy is invalid, disabled, empty, partly unknown or cannot be simulated."""
    problems: Problems
    switched_off: bool = False
    """It says `enabled = false`, which counts even if the rest is invalid."""


def group_key(target: Config) -> tuple[str, str, str]:
    """The namespace, job and group that a target's config names."""
    return target.get("Namespace") or "default", target.get("Job", ""), target.get("Group", "")


def task_key(target: Config) -> TaskKey:
    return TaskKey(*group_key(target), target.get("Task", ""))


def job_policy_name(owner: Config) -> str:
    names = [owner.get(key) for key in ("Namespace", "Job", "Group", "Task")]
    resource = Resource(owner["Resource"]).label if owner.get("Resource") else ""
    return "/".join(filter(None, (*names, resource)))


def parse_policy(draft: PolicyDraft, rules: Rules) -> ParsedPolicy:
    problems = Problems(limit=MOST_PROBLEMS)
    in_job = draft.origin == "nomad"
    scaling = Reader(
        draft.body, problems, draft.dialect, "" if in_job else f'scaling "{draft.name}"'
    )
    scaling.allow(("enabled", "type", "min", "max", "policy"), strict=True)
    enabled = scaling.flag("enabled")
    if not (in_job or scaling.has("enabled")):
        scaling.disable("enabled", "in a file, enabled defaults to false")
    kind = _read_type(scaling, draft)
    low, high = _read_limits(scaling, draft.default_min, needs_max=kind not in SIZING_TYPES)

    policy = None
    block = scaling.block("policy")
    if kind in SIZING_TYPES:
        block = block or evolve(scaling, body=evolve(scaling.body, items=()))
        block = evolve(block, path="" if in_job else scaling.path)
        policy = _read_sizing_policy(block, draft, rules, kind, low, high)
    elif block and (block.body.items or not in_job):
        # The path of the enclosing blocks would only lengthen every message.
        block = evolve(block, path="" if in_job else scaling.path)
        policy = _read_policy(block, draft, rules, kind or "", low, high)
    elif not in_job and not scaling.has("policy"):
        scaling.require("policy")
    runs = kind and (in_job if enabled is None else enabled) and not problems.errors
    return ParsedPolicy(
        policy if runs and not draft.unknown else None, problems, switched_off=enabled is False
    )


def written_limits(draft: PolicyDraft) -> tuple[int, int] | None:
    """Its min and max, which can be read without knowing the agent's plugins."""
    problems = Problems()
    limits = _read_limits(Reader(draft.body, problems, draft.dialect, ""), draft.default_min)
    return None if problems.errors else limits


def _read_type(scaling: Reader, draft: PolicyDraft) -> str | None:
    if resource := draft.owner.get("Resource"):
        return f"vertical_{Resource(resource).label}"
    kind = scaling.text("type") or ("horizontal" if draft.origin == "nomad" else "cluster")
    if kind in SIZING_TYPES and draft.origin == "nomad":
        scaling.disable("type", f"a {kind} policy belongs in a task, not in its group")
        return None
    if kind in TYPES:
        return kind
    message = f'type {kind[:40]!r} is neither "horizontal" nor "cluster"{suggest(kind, TYPES)}'
    if scaling.dialect is Dialect.JOBSPEC:
        scaling.error("type", message)
    else:
        scaling.disable("type", message)
    return None


def _read_limits(scaling: Reader, default_min: int, *, needs_max: bool = True) -> tuple[int, int]:
    if needs_max:
        scaling.require("max")
    low, high = scaling.integer("min"), scaling.integer("max")
    if not (needs_max or scaling.has("max")):
        high = NO_MAX
    if low is None and not scaling.has("min"):
        low = default_min
    if low is not None and high is not None and low > high:
        scaling.error("min", f"min ({low}) is greater than max ({high})")
    return low or 0, high or 0


def _read_policy(
    block: Reader, draft: PolicyDraft, rules: Rules, kind: str, low: int, high: int
) -> Policy | None:
    if block.has("strategy") and not block.has("check"):
        form = 'check "<name>" { query = ... strategy "<name>" { ... } }'
        block.error("strategy", f"this syntax from 2020 is no longer read; write {form}")
        return None
    block.allow(policy_lint.with_dry_runs(_POLICY_KEYS, block))
    policy_lint.refuse_stray_dry_run(block)
    interval = _read_interval(block, rules.policy.default_evaluation_interval)
    behavior = read_behavior(block)
    cooldown, after_growth = _read_cooldowns(block, rules, has_behavior=bool(behavior))

    target = block.block("target", labelled=True)
    if not (target or block.has("target") or (draft.origin == "nomad" and kind != "cluster")):
        block.error("target", 'a target "<plugin>" block is required')
    name = target.label if target else "nomad-target"
    config = read_target(target, draft.owner, rules) if target else draft.owner or None
    if rules.driver("target", name) == sizing.TARGET:
        block.error("target", f"this target is for a policy of type {' or '.join(SIZING_TYPES)}")
    on_error = read_on_error(block, "on_check_error") or OnError.HOLD_DOWN
    checks = read_checks(block, rules, config, on_error)
    if draft.origin == "nomad":
        tenant = Tenant(draft.owner, rules, draft.namespace_is_known)
        aim = draft.owner if config is None else config
        tenant.check_target(target or block, name, aim)
        for check, written in checks:
            tenant.check_query(written, check, aim)
    timeouts = rules.policy.timeouts
    if is_binary := isinstance(rules.origins.get(("target", name)), Binary):
        timeouts = with_time_to_drain(timeouts, config or {})
    schedule, scheduled_mins = read_policy_schedules(block, low, high)
    policy = Policy(
        id=draft.id,
        name=draft.name,
        origin=draft.origin,
        type=kind,
        min=low,
        max=high,
        interval=interval,
        cooldown=cooldown,
        cooldown_on_scale_up=after_growth,
        target=name,
        target_config=config or {},
        checks=tuple(check for check, _ in checks),
        **(read_common_keys(target) if target else {}),
        schedule=schedule,
        scheduled_mins=scheduled_mins,
        timeouts=read_timeouts(block, timeouts),
        behavior=behavior,
        to_zero=read_to_zero(block, low),
    )
    if is_binary and target:
        warn_of_a_short_scale(target, policy)
    warn_of_idle_thresholds(block, checks)
    policy_lint.warn_of_a_zero_for_good(policy, block, rules)
    policy_lint.warn_of_keys_without_a_plan(policy, block, rules)
    policy_lint.refuse_averages_for_adaptive(checks, rules)
    threshold_lint.warn_of_vetoes(checks, rules)
    threshold_lint.warn_of_ceilings(checks, rules)
    return _if_it_can_run(policy_lint.keep_one_node(policy, block, rules), rules)


def _read_sizing_policy(
    block: Reader, draft: PolicyDraft, rules: Rules, kind: str, low: int, high: int
) -> Policy | None:
    block.allow(policy_lint.with_dry_runs(sizing.KEYS, block))
    policy_lint.refuse_stray_dry_run(block)
    target, resource = block.block("target", labelled=True), SIZING_TYPES[kind]
    tenant = Tenant(draft.owner, rules, draft.namespace_is_known)
    name, config = sizing.read_task(block, target, tenant, resource)
    usual = max(rules.policy.default_evaluation_interval, sizing.LEAST_DEFAULT_INTERVAL)
    cooldown, after_growth = _read_cooldowns(block, rules, has_behavior=False)
    policy = Policy(
        id=draft.id,
        name=draft.name,
        origin=draft.origin,
        type=kind,
        min=low,
        max=high,
        interval=_read_interval(block, usual),
        cooldown=cooldown,
        cooldown_on_scale_up=after_growth,
        target=name,
        target_config=config,
        checks=(sizing.read_check(block, rules, resource),),
        **(read_common_keys(target) if target else {}),
        timeouts=read_timeouts(block, rules.policy.timeouts),
        applies=bool(block.flag("apply")),
    )
    return _if_it_can_run(policy, rules)


def _read_interval(block: Reader, default: float) -> float:
    interval = block.duration("evaluation_interval") or default
    if interval < 1 and block.has("evaluation_interval"):
        block.warn("evaluation_interval", "evaluation_interval is raised to 1s, the shortest")
    return max(interval, 1.0)


def _read_cooldowns(block: Reader, rules: Rules, *, has_behavior: bool) -> tuple[float, float]:
    """After shrinking, and after growing."""
    cooldown = block.duration("cooldown") or (
        0.0 if has_behavior else rules.policy.default_cooldown
    )
    after_growth = block.duration("cooldown_on_scale_up")
    if after_growth is None or not (after_growth or has_behavior):
        after_growth = cooldown
    return cooldown, after_growth


def _if_it_can_run(policy: Policy, rules: Rules) -> Policy | None:
    used = ((kind, name) for kind in PLUGIN_KINDS for name in policy.plugin_names(kind))
    return policy if rules.plugins is None or all(rules.can_run(*each) for each in used) else None
