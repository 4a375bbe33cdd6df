"""The command line. `autoscaler` and `nomad-autoscaler` are the same program."""

import gc
import importlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from autoscaler import __version__
from autoscaler.agent.signals import Signals

COMMANDS = {
    "agent": "Run the autoscaler",
    "demo": "Watch the agent at work in a simulated cluster",
    "explain": "Evaluate a policy once, and show each step",
    "history": "Show what was done in a period, and why",
    "pause": "Stop a policy from scaling",
    "pin": "Set a policy's count, min or max for a while",
    "plan": "Show each node group's use and cost, and what would be bought or removed",
    "plugins": "List the plugin drivers that are available, and their keys",
    "report": "Show each policy's instance-hours, cost and troubles, worst first",
    "resume": "End a policy's pause or pin",
    "rightsize": "Show which tasks reserve too much or too little CPU and memory",
    "simulate": "Rehearse policies against simulated load and faults",
    "status": "Ask a running agent what each policy is doing, and why",
    "trace": "Save a query's history as a CSV file, to tune on",
    "tune": "Find the cheapest settings of a policy for a scenario's load",
    "validate": "Check configs, policies, jobspecs and scenarios, offline",
    "version": "Print the version",
}
# In the form that scripts written for nomad-autoscaler parse.
VERSION = f"Nomad Autoscaler v0.5.0-compatible (autoscaler-for-nomad {__version__})"
HELP_FLAGS = ("-h", "-help", "--help")


def main() -> NoReturn:
    _fill_closed_streams()
    # Imports make many objects and no garbage, and are most of a short command's time.
    gc.set_threshold(50_000)
    arguments, signals = sys.argv[1:], Signals()
    program = Path(sys.argv[0]).name.replace("__main__.py", "autoscaler")
    if "COMP_LINE" in os.environ:
        from autoscaler.cli.completion import complete

        print(*complete(os.environ["COMP_LINE"], COMMANDS), sep="\n")
        sys.exit(0)
    if arguments[:1] == ["agent"]:
        # Before the slow imports, during which a SIGHUP would otherwise kill us.
        signals.install()
    try:
        code = run(program, arguments, signals)
        sys.stdout.flush()
    except* BrokenPipeError:
        os._exit(1)
    except* KeyboardInterrupt:
        code = 130
    gc.freeze()  # Or Python would search all of them once more as it exits.
    sys.exit(code)


def run(program: str, arguments: Sequence[str], signals: Signals) -> int:
    """Return the exit code, which for each case is nomad-autoscaler's."""
    name, *rest = arguments or [""]
    flag = name.removeprefix("-").removeprefix("-") if name.startswith("-") else None
    if flag in ("v", "version"):
        print(VERSION, file=sys.stderr)
        return 0
    if flag in ("autocomplete-install", "autocomplete-uninstall"):
        from autoscaler.cli.completion import set_up

        return set_up(program, install=flag == "autocomplete-install")
    wants_help = any(argument in HELP_FLAGS for argument in arguments)
    if name == "version" and not wants_help:
        print(VERSION)
        return 0
    if name in COMMANDS and name != "version":
        from autoscaler.cli.options import invoke

        command = importlib.import_module(f"autoscaler.cli.{name}").command
        return invoke(command, f"{program} {name}", ["-help"] if wants_help else rest, signals)
    print(_usage(program), file=sys.stderr)
    return 0 if wants_help else 127 if flag is None else 1


def _fill_closed_streams() -> None:
    """Or the next socket or file would get the descriptor, and with it our output or a child's."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            stream = os.fdopen(number, "w" if number else "r", errors="replace", closefd=False)
            setattr(sys, name, stream)


def _usage(program: str) -> str:
    rows = "".join(f"\n  {name:<10}{summary}" for name, summary in COMMANDS.items())
    flags = "[-version] [-help] [-autocomplete-(un)install]"
    return f"Usage: {program} {flags} <command> [flags]\n\nCommands:{rows}"
