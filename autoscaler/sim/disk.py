import json

import attrs
from attrs import define, evolve

from autoscaler.config.agent import AgentConfig, DisruptionBudget
from autoscaler.config.document import Body, from_json
from autoscaler.config.files import parse_document
from autoscaler.config.problems import Place
from autoscaler.plugins.registry import BUILT_IN
from autoscaler.sim.scenario.model import Setup
from autoscaler.sim.world import NOMAD
from autoscaler.text.duration import format_duration

CONFIG = "agent.json"
_POLICIES = "policies"


@define
class SimDisk:
    """The files that the simulated agent reads: its config and its policy directory."""

    setup: Setup
    token: str
    broken: str | None = None

    def is_directory(self, name: str) -> bool:
        return name == _POLICIES

    def list_directory(self, directory: str) -> list[str]:
        return [f"{directory}/{name}" for name in sorted(self.setup.policy_files)]

    def read_document(self, name: str) -> Body:
        if name == CONFIG:
            typo = {"log_levle": "info"} if self.broken == "config" else {}
            body = from_json(_as_json(self.setup.config, self.token) | typo, Place(name))
            assert isinstance(body, Body)
            return body
        if self.broken == "policies":
            return parse_document(b"{", name)
        return evolve(self.setup.policy_files[name.partition("/")[2]], place=Place(name))


def _as_json(config: AgentConfig, token: str) -> dict[str, object]:
    policy, locking = config.policy, config.high_availability
    timeouts = {k: format_duration(v) for k, v in attrs.asdict(policy.timeouts).items() if v}
    sources = {
        # Each source has an address of its own, and so its own connections.
        name: {
            "driver": each.driver,
            "config": {"address": f"http://source-{number}.invalid", **each.config},
        }
        for number, (name, each) in enumerate(config.apm.items())
    }
    return {
        "log_json": True,
        "plugin_dir": "/nonexistent",
        "nomad": {
            "address": NOMAD,
            "token": token,
            "namespace": list(config.nomad.namespace),
            "block_query_wait_time": format_duration(config.nomad.block_query_wait_time),
        },
        "policy": {
            "dir": _POLICIES,
            "default_cooldown": format_duration(policy.default_cooldown),
            "default_evaluation_interval": format_duration(policy.default_evaluation_interval),
            "timeouts": timeouts,
            "source": {
                "file": {"enabled": policy.source.file.enabled},
                "nomad": json.loads(json.dumps(attrs.asdict(policy.source.nomad))),
            },
        },
        "policy_eval": {"workers": dict(config.policy_eval.workers)},
        "high_availability": attrs.asdict(locking)
        | {key: format_duration(getattr(locking, key)) for key in ("lock_ttl", "lock_delay")},
        "disruption_budget": [_budget_as_json(each) for each in config.disruption_budget],
        "dynamic_application_sizing": {
            key: format_duration(value) if isinstance(value, float) else value
            for key, value in attrs.asdict(config.dynamic_application_sizing).items()
        },
        "apm": sources,
        "strategy": {
            name: {"driver": each.driver}
            for name, each in config.strategy.items()
            if each.driver in BUILT_IN.strategies
        },
        "target": {
            name: {"driver": each.driver, "config": dict(each.config)}
            for name, each in config.target.items()
            if each.driver in BUILT_IN.targets
        },
    }


def _budget_as_json(budget: DisruptionBudget) -> dict[str, object]:
    written: dict[str, object] = {"nodes": f"{budget.nodes}{'%' * budget.is_percent}"}
    if window := budget.schedule:
        written["schedule"] = {
            "start": window.start,
            "end": window.end,
            "duration": window.duration and format_duration(window.duration),
            "timezone": window.timezone and window.timezone.key,
        }
    return written
