"""Where an agent's decision log is, if its config does not say."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from autoscaler.config.agent import AgentConfig

SYSTEMD_DIRECTORY = Path("/var/lib/autoscaler")
"""That of the shipped unit."""


def state_directory(env: Mapping[str, str]) -> Path:
    # Nomad's first: a raw_exec task inherits whatever systemd gave to Nomad itself.
    if allocation := env.get("NOMAD_ALLOC_DIR"):
        return Path(allocation, "data", "autoscaler")
    if of_systemd := env.get("STATE_DIRECTORY"):
        return Path(of_systemd.partition(":")[0])
    home = env.get("HOME") or os.path.expanduser("~")  # noqa: PTH111 - this one cannot raise
    return Path(env.get("XDG_STATE_HOME") or Path(home, ".local", "state"), "autoscaler")


def file_in(directory: Path, config: AgentConfig, env: Mapping[str, str]) -> Path:
    """Named by what tells two agents on a host apart, and is the same after a restart."""
    if config.decision_log.file:
        return Path(config.decision_log.file).absolute()
    # A task's port changes when it moves.
    task = env.get("NOMAD_ALLOC_DIR") and env.get("NOMAD_TASK_NAME")
    name = re.sub(r"[^\w.-]", "_", task or f"{config.http.bind_address}-{config.http.bind_port}")
    return directory / f"{'shadow' if config.shadow else 'decisions'}-{name}.db"
