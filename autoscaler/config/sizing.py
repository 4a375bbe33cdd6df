"""Reads the policy of a task's `scaling "cpu"` or `scaling "mem"` block."""

from attrs import evolve

from autoscaler.config import policy_lint
from autoscaler.config.reader import Reader
from autoscaler.config.rules import Rules
from autoscaler.config.schedules import read_schedule
from autoscaler.config.target import read_target
from autoscaler.config.tenancy import Tenant
from autoscaler.decide.policy import Check
from autoscaler.decide.sizing import strategies
from autoscaler.decide.sizing.values import Resource
from autoscaler.sdk import Config

TARGET = "app-sizing-nomad"
KEYS = (
    *("evaluation_interval", "cooldown", "cooldown_on_scale_up"),
    *("schedule", "timeouts", "target", "check", "apply"),
)
LEAST_DEFAULT_INTERVAL = 60.0


def read_task(
    policy: Reader, target: Reader | None, tenant: Tenant, resource: Resource
) -> tuple[str, Config]:
    """The target's name and config. `tenant` has no owner for a file."""
    rules, name = tenant.rules, target.label if target else TARGET
    config = {**tenant.owner, "Resource": resource.value}
    if target:
        config |= read_target(target, tenant.owner, rules) or {}
    elif not tenant.owner:
        policy.error("target", f'a target "{TARGET}" block is required')
    block = target or policy
    if rules.driver("target", name) != TARGET:
        block.error("", f'a task is sized by the built-in target "{TARGET}"')
    elif config["Resource"] != resource:
        block.error("Resource", f'Resource must be "{resource}" in a policy of this type')
    elif tenant.owner:
        tenant.check_target(block, name, config)
    return name, config


def read_check(policy: Reader, rules: Rules, resource: Resource) -> Check:
    """The policy's schedule goes into its check: a failed resize is undone at any time."""
    blocks = policy.blocks("check", labelled=True)
    if len(blocks) > 1:
        blocks[1].error("", "a task's policy has one check at most")
    block = next(iter(blocks), None)
    check = Check(
        name=block.label if block else resource.label,
        source=_read_source(block or policy, rules),
        query=f"the task's use, in {resource.unit}",
        strategy=strategies.OURS,
        strategy_config={},
        schedule=read_schedule(policy),
    )
    if block is None:
        return check
    block.allow(policy_lint.with_dry_runs(("source", "strategy"), block))
    policy_lint.refuse_stray_dry_run(block)
    if (strategy := block.block("strategy", labelled=True)) is None:
        return check
    rules.check_plugin("strategy", strategy.label, strategy)
    driver, config = rules.driver("strategy", strategy.label), strategy.all_text()
    if driver in strategies.KEYS:
        strategy.allow(policy_lint.with_dry_runs(strategies.KEYS[driver], strategy), strict=False)
        policy_lint.refuse_stray_dry_run(strategy)
        strategy.attempt(strategies.rule_of, driver, config)
    elif rules.plugins is not None or driver in rules.built_in.strategies:
        strategy.error("", f"a task is sized by one of {', '.join(strategies.KEYS)}")
    return evolve(check, strategy=strategy.label, strategy_config=config)


def _read_source(block: Reader, rules: Rules) -> str:
    name = block.text("source") or ""
    if rules.plugins is None:
        return name or "prometheus"
    able = [each for each in rules.plugins["apm"] if rules.driver("apm", each) == "prometheus"]
    name = name or (able[0] if len(able) == 1 else "prometheus")
    if not able:
        why = "a task's use is read from Prometheus, and the agent's config has no such apm"
        block.disable("source", why)
        return ""
    if name not in able:
        block.error("source", f"the check's source must be one of {', '.join(able)}")
    return name
