"""`autoscaler plugins`."""

import json
import textwrap
from collections.abc import Sequence
from typing import Any

import attrs

from autoscaler.cli.options import JSON_FLAG, Flag, with_flags
from autoscaler.cli.terminal import print_lines, write_error, write_out
from autoscaler.config import layers
from autoscaler.config.problems import Problems
from autoscaler.plugins.offers import Offer, offers


@with_flags(
    Flag("config", "PATH (repeats)", "The agent's config.", None),
    Flag("plugin-dir", "PATH", "Directory of plugin binaries."),
    JSON_FLAG,
)
def command(config: Sequence[str], plugin_dir: str | None, **flags: Any) -> int:
    """List the drivers that are built in, installed, or in the plugin directory, with the keys that
    each takes in its block's config and in a policy. No binary is started, so a binary's keys are
    not shown, and its kind only if the config uses it.
    """
    problems = Problems()
    agent = layers.build(layers.from_paths(config, problems)).config
    for problem in problems.errors:
        write_error(str(problem))
    if problems.errors:
        return 1
    found = offers(agent if plugin_dir is None else attrs.evolve(agent, plugin_dir=plugin_dir))
    if flags["json"]:
        write_out(json.dumps({"plugins": [attrs.asdict(each) for each in found]}) + "\n")
    else:
        print_lines(line for each in found for line in _lines(each))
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
