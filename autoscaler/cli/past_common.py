"""What `history` and `report` share: a period, and an agent or files to ask about it."""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from autoscaler.api.history.views import History, Period, Report
from autoscaler.api.status.encoding import as_json
from autoscaler.cli import api_client
from autoscaler.cli.api_client import AGENT_FLAGS, ApiClient, NobodyListens
from autoscaler.cli.config_flags import CONFIG_FLAG, read_config
from autoscaler.cli.options import JSON_FLAG, Flag
from autoscaler.cli.terminal import print_lines, write_error
from autoscaler.cli.time_flags import moment
from autoscaler.config.agent import AgentConfig
from autoscaler.events.decision_log import location
from autoscaler.events.decision_log.schema import Unusable
from autoscaler.net.connection_pools import Pools
from autoscaler.sdk import PluginError

T = TypeVar("T")
V = TypeVar("V", History, Report)
Flags = Mapping[str, Any]

_FILE = "Read this decision log, or those in this directory, and ask no agent."


def params(default: str) -> Sequence[click.Parameter]:
    since = f"Such as 6h, 03:00 or 2027-01-15, in this machine's zone. [default: {default}]"
    return (
        Flag("since", "TIME", since, moment(ahead=False)),
        Flag("until", "TIME", "[default: now]", moment(ahead=False)),
        Flag("file", "PATH (repeats)", _FILE, None),
        *AGENT_FLAGS,
        CONFIG_FLAG,
        JSON_FLAG,
    )


def bounds(flags: Flags, length: float) -> tuple[float, float]:
    # A little ahead, since the agent's clock may be.
    until = time.time() + 1 if flags["until"] is None else flags["until"]
    since = max(until - length, 0) if flags["since"] is None else flags["since"]
    if since > until:
        raise click.UsageError("-since must be before -until, and not in the future")
    return since, until


def show(
    flags: Flags,
    period: Period,
    kind: type[V],
    from_files: Callable[[Sequence[Path], Period], V],
    lines: Callable[[V], Iterable[str]],
) -> int:
    """If nobody listens at the default address, read the file that such an agent would keep."""
    config = read_config(flags["config"], {})

    async def ask(pools: Pools) -> tuple[V, Any] | None:
        try:
            return await ApiClient.of(flags, config.http, pools).past(kind, period)
        except NobodyListens as error:
            is_elsewhere = flags["address"] or os.environ.get("AUTOSCALER_ADDR")
            if is_elsewhere or not _default_files(config):
                raise PluginError(f"{error}, and -file reads its decision log without it") from None
            return None

    if (answer := None if flags["file"] else api_client.run(ask)) is None:
        paths = _named_files(flags["file"]) or _default_files(config)
        if not flags["file"]:
            write_error(f"No agent answers, so this is from {', '.join(map(str, paths))}")
        found = from_files(paths, period)
        # A file's texts were masked as they were written.
        answer = found, as_json(found, lambda text, _: text)
    print_lines([json.dumps(answer[1])] if flags["json"] else lines(answer[0]))
    return 0


def read_each(paths: Sequence[Path], read: Callable[[Path], T], gaps: list[str]) -> dict[Path, T]:
    """Raise PluginError only if none can be read."""
    found = {}
    for path in paths:
        try:
            found[path] = read(path)
        except Unusable as error:
            gaps.append(f"cannot read {path}: {error}")
    if not found:
        raise PluginError("; ".join(gaps))
    return found


def _named_files(given: Sequence[str]) -> list[Path]:
    found: list[Path] = []
    for path in (Path(each).resolve() for each in given):
        # A shadow's totals would count every instance twice.
        inside = sorted(path.glob("decisions-*.db")) or sorted(path.glob("shadow-*.db"))
        if os.path.isdir(path) and not inside:  # noqa: PTH112 - this one cannot raise
            raise PluginError(f"there is no decision log in {path}, or it cannot be listed")
        found += inside or [path]
    return list(dict.fromkeys(found))


def _default_files(config: AgentConfig) -> list[Path]:
    directories = location.state_directory(os.environ), location.SYSTEMD_DIRECTORY
    paths = dict.fromkeys(location.file_in(each, config, os.environ) for each in directories)
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 - nor can this
