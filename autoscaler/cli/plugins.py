"""`autoscaler plugins`."""

import json
import textwrap
from collections.abc import Sequence

import attrs

from autoscaler.cli.options import Command, Flag, last_flag
from autoscaler.cli.terminal import write_error, write_out
from autoscaler.config import layers
from autoscaler.config.problems import Problems
from autoscaler.plugins.offers import Offer, offers
from autoscaler.text.escaping import printable


def _run(config: Sequence[str], plugin_dir: Sequence[str], **flags: Sequence[str]) -> int:
    as_json, problems = last_flag("json", flags["json"]), Problems()
    agent = layers.build(layers.from_paths(config, problems)).config
    for problem in problems.errors:
        write_error(str(problem))
    if problems.errors:
        return 1
    found = offers(attrs.evolve(agent, plugin_dir=plugin_dir[-1]) if plugin_dir else agent)
    if as_json:
        write_out(json.dumps({"plugins": [attrs.asdict(each) for each in found]}) + "\n")
    else:
        write_out("".join(f"{printable(line)}\n" for each in found for line in _lines(each)))
    return 0


def _lines(offer: Offer) -> list[str]:
    lines = [f"{offer.kind or '?':<9}{offer.driver:<16} {offer.origin}"]
    if offer.problem:
        lines.append(f"{'':<9}cannot be used: {offer.problem}")
    for title, keys in (("config", offer.config_keys), ("policy", offer.policy_keys)):
        lines += textwrap.wrap(
            " ".join(keys or ()),
            100,
            initial_indent=f"{'':<9}{title}: ",
            subsequent_indent=" " * 17,
            break_on_hyphens=False,
        )
    return lines


command = Command(
    "plugins",
    callback=_run,
    help=(
        "List the drivers that are built in, installed, or in the plugin directory, with the keys "
        "that each takes in its block's config and in a policy. No binary is started, so a "
        "binary's keys are not shown, and its kind only if the config uses it."
    ),
    params=[
        Flag("config", metavar="PATH (repeats)", help="The agent's config."),
        Flag("plugin-dir", metavar="PATH", help="Directory of plugin binaries."),
        Flag("json", switch=True, help="Print JSON."),
    ],
)
