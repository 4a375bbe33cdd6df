"""What an action carries into Nomad's scaling event, which outlasts the agent and its log."""

from autoscaler.decide.policy import Policy
from autoscaler.decide.votes import Vote

EVIDENCE = {
    "check": "nomad_autoscaler.check",
    "check_value": "nomad_autoscaler.check.value",
    "check_target": "nomad_autoscaler.check.target",
}
"""What won the vote: by its field in the log line, its key in an action's `meta`."""


def meta_of(policy: Policy, count: int, vote: Vote | None, *, restores: bool) -> dict[str, object]:
    meta = {**(vote.meta if vote else {}), "nomad_policy_id": policy.id}
    if vote:
        meta |= _evidence(vote)
    if vote and (uncapped := vote.uncapped):
        meta["nomad_autoscaler.count.capped"] = True
        meta["nomad_autoscaler.count.original"] = uncapped.count
        meta["nomad_autoscaler.reason_history"] = [uncapped.reason]
    if restores:
        meta["nomad_autoscaler.restored"] = True
    if policy.dry_run:
        meta["nomad_autoscaler.dry_run"] = True
        meta["nomad_autoscaler.dry_run.count"] = count
    return meta


def _evidence(vote: Vote) -> dict[str, object]:
    config = vote.check.strategy_config
    bounds = (f"{key} {config[key]}" for key in ("lower_bound", "upper_bound") if key in config)
    found = vote.check.name, vote.metric, config.get("target") or ", ".join(bounds) or None
    return {
        key: each for key, each in zip(EVIDENCE.values(), found, strict=True) if each is not None
    }
