"""Reads a policy's `check` blocks."""

from decimal import Decimal

from autoscaler.config import policy_lint, threshold_lint
from autoscaler.config.behavior import read_fallback
from autoscaler.config.nomad_query import GroupQuery, parse_query, query_if_valid
from autoscaler.config.origins import Installed
from autoscaler.config.reader import Dialect, Reader
from autoscaler.config.rules import Rules
from autoscaler.config.schedules import read_schedule
from autoscaler.decide.policy import DEFAULT_WARMUP, Check, OnError
from autoscaler.decide.sizing import strategies as sizing
from autoscaler.decide.strategies import RULES, Threshold
from autoscaler.drivers.descriptors import SourceDriver
from autoscaler.sdk import Config, PluginError

MAX_CHECKS = 100
_CHECK_KEYS = (
    *("source", "query", "query_window", "query_window_offset", "warmup"),
    *("group", "on_error", "schedule", "strategy", "fallback", "activation_threshold"),
)


def read_checks(
    policy: Reader, rules: Rules, target: Config | None, on_error: OnError
) -> list[tuple[Check, Reader]]:
    """`target` is None where the target's config is not known."""
    errors = len(policy.problems.errors)
    blocks = policy.blocks("check", labelled=True)
    if not (blocks or policy.is_deferred("check")) and errors == len(policy.problems.errors):
        policy.error("check", 'at least one check "<name>" block is required')
    if len(blocks) > MAX_CHECKS:
        policy.error("check", f"there are {len(blocks)} checks, and the limit is {MAX_CHECKS}")
        return []
    if policy_lint.refuse_too_much_query_text(policy, blocks, rules):
        return []
    last = {block.label: block for block in blocks}
    for block in blocks:
        if last[block.label] is not block:
            effect = "only the last one runs" if policy.dialect is Dialect.JOBSPEC else "both run"
            block.warn("", f"a later check has the same name; {effect}")
    if policy.dialect is Dialect.JOBSPEC:
        blocks = list(last.values())
    # Each error can cost a search for a near miss, and further ones would not be shown.
    wanted = (block for block in blocks if not policy.problems.is_full)
    return [(_read_check(block, rules, target, on_error), block) for block in wanted]


def read_on_error(block: Reader, key: str) -> OnError | None:
    written = block.choice(key, ("fail", "ignore"))
    return OnError(written) if written else None


def _read_check(block: Reader, rules: Rules, target: Config | None, on_error: OnError) -> Check:
    block.allow(policy_lint.with_dry_runs(_CHECK_KEYS, block))
    policy_lint.refuse_stray_dry_run(block)
    strategy = block.block("strategy", labelled=True)
    if not (block.has("strategy") or block.is_deferred("strategy")):
        block.error("strategy", 'a strategy "<plugin>" block is required')
    name = strategy.label if strategy else ""
    source = block.text("source") or "nomad-apm"
    if (item := block.body.get("source")) and isinstance(item.value, Decimal | bool):
        block.error("source", 'source must be the name of an apm plugin, such as "nomad-apm"')
    query = None
    if block.is_deferred("source") or block.is_deferred("strategy"):
        query = block.text("query")
    elif _has_query(block, name, source, rules):
        rules.check_plugin("apm", source, block, "source")
        query = _read_query(block, rules.source(source), target)
        if query and rules.parses_queries:
            _warn_of_syntax(block, rules.source(source), query)
    elif block.has("source") and not {name, rules.driver("strategy", name)} & set(RULES):
        block.warn(
            "source", "without a query, source has no effect and the strategy gets no metric"
        )
    instant = block.text("query_window") == "instant"
    check = Check(
        name=block.label,
        source=source,
        query=query,
        strategy=name,
        strategy_config=strategy.all_text() if strategy else {},
        window=0.0 if instant else block.duration("query_window") or 60.0,
        offset=block.duration("query_window_offset") or 0.0,
        warmup=_read_warmup(block, rules.driver("apm", source), query, target),
        group=block.text("group") or "",
        on_error=read_on_error(block, "on_error") or on_error,
        schedule=read_schedule(block),
        fallback=read_fallback(block),
        activation_threshold=block.number("activation_threshold"),
    )
    if strategy and not block.is_deferred("source"):
        _check_strategy(strategy, check, rules)
    return check


def _read_warmup(block: Reader, driver: str, query: str | None, target: Config | None) -> float:
    if (warmup := block.duration("warmup")) is None:
        return DEFAULT_WARMUP
    is_known = not any(map(block.is_deferred, ("source", "query", "strategy")))
    if is_known and (what := _never_warms_up(driver, query, target)):
        only = "it sets aside only the CPU of task groups that nomad-apm measures"
        block.warn("warmup", f"warmup has no effect on {what}: {only}")
    return warmup


def _never_warms_up(driver: str, query: str | None, target: Config | None) -> str:
    if query is None:
        return "a check without a query"
    if driver != "nomad-apm":
        return "this source"
    if (asked := query_if_valid(query, target or {})) is None:
        return ""  # That is reported already, or depends on a target that is not known.
    if not isinstance(asked, GroupQuery):
        return "a node query"
    return "" if asked.is_about_cpu else "memory"


def _has_query(block: Reader, strategy: str, source: str, rules: Rules) -> bool:
    driver = rules.driver("strategy", strategy)
    if "fixed-value" in (strategy, driver):
        return False
    # An external strategy may need no metric, and an external source no query text.
    built_in = rules.source(source)
    needs_no_text = not built_in.needs_query if built_in else ("apm", source) in rules.origins
    return block.has("query") or driver in RULES or needs_no_text


def _read_query(block: Reader, driver: SourceDriver | None, target: Config | None) -> str:
    query = block.text("query")
    if query == "" or (not block.has("query") and driver and driver.needs_query):
        block.error("query", "query is required")
    elif query and driver and driver.name == "nomad-apm" and target is not None:
        try:
            parse_query(query, target)
        except PluginError as error:
            default = "" if block.has("source") else " (the default source)"
            block.error("query", f"query for nomad-apm{default}: {error}")
    elif query and driver:
        block.attempt(driver.check_query, query, instant=block.text("query_window") == "instant")
    return query or ""


def _warn_of_syntax(block: Reader, driver: SourceDriver | None, query: str) -> None:
    if driver and block.problems.takes(is_error=False) and (doubt := driver.doubt_about(query)):
        block.warn("query", doubt)


def _check_strategy(block: Reader, check: Check, rules: Rules) -> None:
    if rules.driver("strategy", check.strategy) in sizing.KEYS:
        block.error("", 'this strategy is for the scaling "cpu" or "mem" block of a task')
        return
    rules.check_plugin("strategy", check.strategy, block)
    origin = rules.origins.get(("strategy", check.strategy))
    if isinstance(origin, Installed) and (known := origin.policy_keys()) is not None:
        block.allow(policy_lint.with_dry_runs(known, block), strict=False)
        policy_lint.refuse_stray_dry_run(block)
    if (kind := RULES.get(rules.driver("strategy", check.strategy))) is None:
        return
    block.allow(policy_lint.with_dry_runs(kind.KEYS, block), strict=False)
    policy_lint.refuse_stray_dry_run(block)
    if any(block.has(key) and key not in check.strategy_config for key in kind.KEYS):
        return  # Already reported as wrong or unknown.
    rule = block.attempt(kind.parse, check.strategy_config)
    if isinstance(rule, Threshold):
        threshold_lint.lint_threshold(rule, check, block, rules)
