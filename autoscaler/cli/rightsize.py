"""`autoscaler rightsize`."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import click

from autoscaler.cli import api_client, config_flags
from autoscaler.cli.options import (
    JSON_FLAG,
    REPORT_FLAG,
    Flag,
    at_least,
    boolean,
    span,
    with_flags,
    words,
)
from autoscaler.cli.terminal import ProgressBar, print_lines, width, write_error
from autoscaler.config.node_groups import NodeFilter
from autoscaler.decide.sizing.usage import SPAN
from autoscaler.events.redaction import Redactor
from autoscaler.net.connection_pools import Pools
from autoscaler.rightsize import hcl, terminal_text, wording
from autoscaler.rightsize.views import Findings
from autoscaler.sdk import PluginError
from autoscaler.tasks.bugs import innermost
from autoscaler.text import duration

_SIZING_KEYS = ("evaluate", "namespace-label", "job", "group", "task", "cpu", "memory")
_PRICE = "What a node costs for an hour: any node, or one of that class."


@with_flags(
    Flag("prometheus", "URL", "The Prometheus that scrapes Nomad's clients."),
    config_flags.CONFIG_FLAG,
    Flag("source", "NAME", "The config's Prometheus apm, if it has several."),
    Flag("for", "DURATION", "How much history to read.", span, "7d"),
    Flag("node-price", "[CLASS=]PRICE (repeats)", _PRICE, None),
    Flag("limit", "N", "Show only the first N tasks.", at_least(1)),
    Flag("hcl", "", "Print the resources blocks to paste.", boolean),
    JSON_FLAG,
    REPORT_FLAG,
    Flag("timeout", "DURATION", "For each request to Prometheus.", span, "2m"),
    *config_flags.key_flags("nomad-", *(f"das-{each}" for each in _SIZING_KEYS)),
    *config_flags.key_flags("policy-dir", "plugin-dir", "log-level"),
    words("jobs", "[JOB]"),
)
def command(jobs: Sequence[str], report: str | None, limit: int | None, **flags: Any) -> int:
    """Show what each task reserves and uses, what it should reserve, and what that saves. Tasks at
    risk of a memory kill come first, and then the largest savings. It covers every namespace unless
    one is given. The advice rests on the history in Prometheus; without one, it takes a glance at
    Nomad's live stats and shrinks nothing. It needs no agent and changes nothing. Exits 1 if
    something could not be read.
    """
    if len(jobs) > 1:
        raise click.UsageError("name one job, or none for all")
    for pair in (("json", "hcl"), ("prometheus", "source")):
        if all(flags[each] for each in pair):
            raise click.UsageError("give -{} or -{}, not both".format(*pair))
    if flags["for"] > SPAN:
        raise click.UsageError(f"-for must be at most {duration.span(SPAN)}: older use is not used")
    prices = _prices(flags["node_price"])
    # Imported here so that -help and mistakes are answered at once.
    from autoscaler.cli.simulate import check_report_path, write_file
    from autoscaler.rightsize.report import render

    check_report_path(report)
    found = _find(next(iter(jobs), None), prices, flags, wants_charts=bool(report))
    found = attrs.evolve(found, tasks=found.tasks[:limit])
    _print(found, flags)
    if report:
        write_file(report, render(found))
    return int(bool(found.gaps))


def _prices(texts: Sequence[str]) -> list[tuple[NodeFilter, float]]:
    """Those for a class come first, since the first that fits a node holds."""
    found = {}
    for text in texts:
        node_class, _, number = text.rpartition("=")
        try:
            found[node_class] = float(number)
        except ValueError:
            found[node_class] = math.nan
        if not 0 <= found[node_class] < 1e9:
            raise click.UsageError(f"-node-price must be as 0.17 or gpu=3.06, not {text[:40]!r}")
    return [(NodeFilter(node_class=each), found[each]) for each in sorted(found, reverse=True)]


def _find(
    job: str | None,
    prices: Sequence[tuple[NodeFilter, float]],
    flags: Mapping[str, Any],
    *,
    wants_charts: bool,
) -> Findings:
    from autoscaler.agent.host import Host
    from autoscaler.agent.loading import Inputs
    from autoscaler.cli.oneshot import sizing_survey
    from autoscaler.rightsize.savings import Price
    from autoscaler.rightsize.survey import Request

    inputs = Inputs(paths=flags["config"], flags=config_flags.flag_layer(flags))
    source, redact = flags["source"], Redactor()
    if flags["prometheus"] is not None:
        inputs = sizing_survey.with_prometheus(inputs, flags["prometheus"])
        source = sizing_survey.OF_THE_FLAG
    request = Request(
        job=job,
        span=flags["for"],
        deadline=flags["timeout"],
        prices=[Price(*each) for each in prices],
        wants_charts=wants_charts,
    )

    async def main(_: Pools) -> Findings:
        host = Host(write_log=write_error)
        try:
            with ProgressBar(1) as bar:
                found = await sizing_survey.find(request, source, inputs, host, redact, bar.advance)
        except* PluginError as errors:
            raise PluginError(redact(str(innermost(errors)))) from None
        return found

    return api_client.run(main)


def _print(found: Findings, flags: Mapping[str, Any]) -> None:
    if flags["json"]:
        wanted = attrs.filters.exclude(attrs.fields(Findings).charts)
        print_lines([json.dumps(attrs.asdict(found, filter=wanted))])
    elif flags["hcl"]:
        print_lines(hcl.blocks(found.tasks))
        told = wording.heading(found), " ".join(wording.summary(found.totals))
        for line in (*told, *terminal_text.warnings(found)):
            write_error(line)
    else:
        print_lines(terminal_text.table(found, width()))
