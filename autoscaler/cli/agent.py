"""`autoscaler agent`. Each key of the config has a flag."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from autoscaler.agent.signals import Signals
from autoscaler.cli.config_flags import CONFIG_FLAG, key_flags, read_flags
from autoscaler.cli.options import with_flags, words
from autoscaler.config.problems import Place, Problems


@with_flags(CONFIG_FLAG, *key_flags(""), words("ignored", ""))
@click.pass_obj
def command(
    signals: Signals, /, config: Sequence[str], ignored: Sequence[str], **given: Any
) -> int:
    """Run the autoscaler until SIGINT or SIGTERM. SIGHUP reloads it. Flags take one dash or two,
    and override the config files, which override the environment.
    """
    problems = Problems()
    flags = read_flags(given, problems)
    if ignored:
        # The words themselves could be a token.
        message = f"the last {len(ignored)} words are ignored, from the first that is not a flag"
        problems.warn(Place("command line"), f"{message}; a switch takes its value as -flag=false")
    for problem in problems:
        print(problem, file=sys.stderr)
    if problems.errors:
        return 1
    # Imported here so that -help and mistakes are answered at once.
    if config:
        from autoscaler.config.hcl import grammar

        # First, so that the imports below reuse its scratch memory, which Python would keep.
        grammar.prepare()
    from autoscaler.agent.loading import Inputs
    from autoscaler.agent.process import run_process

    return run_process(Inputs(paths=config, flags=flags), signals)
