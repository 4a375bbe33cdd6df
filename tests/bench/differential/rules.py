"""The differences that are meant, each with the words of docs/migrating.md that announce it."""

import re
from collections.abc import Callable
from pathlib import Path

from attrs import frozen

from tests.bench.differential import call_rules
from tests.bench.differential.differences import Difference

PAGE = Path(__file__).parents[3] / "docs/migrating.md"


@frozen
class Rule:
    name: str
    applies: Callable[[Difference], bool]
    quote: str


def undocumented(page):
    text = " ".join(page.split())
    return [rule.name for rule in (*CALLS, *METRICS, *EXITS) if rule.quote not in text]


def _metric(pattern, *, absent_from):
    name = re.compile(rf"(json|prometheus) ({pattern})")
    return lambda found: getattr(found, absent_from) is None and bool(name.fullmatch(found.subject))


def _ending(ours, peer, *starts):
    return lambda found: found.subject in starts and (found.ours, found.peer) == (ours, peer)


CALLS = (
    Rule(
        "a count out of bounds goes to the limit",
        call_rules.goes_to_the_limit,
        "| The count is outside `min` and `max` | Stays there unless a check votes "
        "| Goes to the limit, whatever the checks say |",
    ),
    Rule(
        "a failed query follows the error mode",
        call_rules.query_fails,
        "| A query fails, or gives NaN or several series "
        "| Ends the evaluation, whatever the error mode | Follows the [error mode]",
    ),
    Rule(
        "no data votes none",
        call_rules.no_data,
        "| Ends the evaluation | That check votes none: others may still grow the target |",
    ),
    Rule(
        "infinity fails the check",
        call_rules.infinite,
        "| The metric is infinite | Scales to `min` | The check fails |",
    ),
    Rule(
        "several series at an instant fail the check",
        call_rules.several_at_an_instant,
        "| An instant query gives several series | Uses any one | The check fails |",
    ),
    Rule(
        "an up never lowers the count",
        call_rules.relative_to_running,
        '| Fewer allocations run than are desired | An "up" can lower the count, or set it again '
        "| An up never lowers it",
    ),
    Rule(
        "absolute votes compare with the desired count",
        call_rules.absolute_against_desired,
        "| Compare with the running count | Compare with the desired count |",
    ),
    Rule(
        "a bad strategy key makes the policy invalid",
        call_rules.bad_setting,
        "| A bad key in a built-in strategy, a negative step limit, a bad `nomad-apm` query "
        "| Fails at each evaluation, or misbehaves | The policy is invalid |",
    ),
    Rule(
        "any true dry-run is a dry run",
        call_rules.loose_dry_run,
        '| `dry-run = "True"` or `"1"` | Really scales | Dry run.',
    ),
    Rule(
        "a cooldown holds across a start",
        call_rules.cooldown_at_load,
        "| The job was scaled shortly before the policy loads "
        "| The first action ends that cooldown | The cooldown holds |",
    ),
    Rule(
        "a negative count is 0",
        call_rules.negative,
        "| A strategy's count is negative | -1 records an event and scales nothing. Others are "
        "capped, as the event says | It is 0, before any cap |",
    ),
    Rule("no float error", call_rules.float_error, "| 50 plus 10% | 56 | 55 |"),
    Rule(
        "a tie goes to the check written first",
        call_rules.tie,
        "| Checks want the same count | In a jobspec, or across groups, the event has the reason "
        "of any one | It has the first one's |",
    ),
)

_OUR_OWN = (
    *("policy.state", "policy.alert", "policy.wanted", "policy.check.value"),
    r"agent.(ready|reload.last_ok)",
    r"policy.(info|desired|running|min|max|interval_seconds|last_success_seconds|blocked_seconds)",
    r"policy.step.(error|timeout)_count",
    r"policy.queue.vertical_(cpu|mem)",
    r"size.((reserved|advised)_(mb|mhz)|at_risk|resize_count)",
)
METRICS = (
    Rule(
        "Go's runtime metrics are absent",
        _metric(r"go_\w+|nomad.autoscaler.(.+[._])?runtime[._]\w+", absent_from="ours"),
        "| Go's `runtime.*` and `go_*` metrics,",
    ),
    Rule(
        "three process metrics are absent",
        _metric(
            "process_(network_(receive|transmit)_bytes_total|virtual_memory_max_bytes)",
            absent_from="ours",
        ),
        "`process_network_*`, `process_virtual_memory_max_bytes`",
    ),
    Rule(
        "metrics of our own",
        _metric(f"nomad.autoscaler.({'|'.join(_OUR_OWN)})", absent_from="peer"),
        "| Metrics | | The same names and labels, and [more](configuration.md#metrics) |",
    ),
)

_RUNS = "exits 0 on SIGTERM"
EXITS = (
    Rule(
        "a bad reload keeps the old config",
        _ending(_RUNS, "exits 1 on SIGHUP", "SIGHUP with a bad config"),
        "| Reload with a bad config | Exits | Keeps the old config",
    ),
    Rule(
        "a failed lock call is no reason to exit",
        _ending(_RUNS, "exits 1", "Nomad is down, with the lock"),
        "| The lock is lost, or a call about it fails | Goes on scaling, or exits | Stops within",
    ),
    Rule(
        "a policy does not crash the agent",
        _ending(_RUNS, "exits 2", "a policy with no target", "a policy for a missing job"),
        "| A file has no `policy` or `target`, or the job is missing | Crashes | One log line |",
    ),
    Rule(
        "application sizing is built in",
        _ending(_RUNS, "exits 1", "application sizing"),
        "| The config has `dynamic_application_sizing` | The open-source build exits |",
    ),
    Rule(
        "an unknown flag with no command exits 1",
        _ending("exits 1", "exits 127", "-unknown"),
        "| An unknown flag with no known command | Exits 127 | Exits 1 |",
    ),
    Rule(
        "help always exits 0",
        _ending("exits 0", "exits 127", "unknown -help"),
        "| `-help` with an unknown command | Exits 127 | Exits 0 |",
    ),
)
