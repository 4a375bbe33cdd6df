"""What the replies of Compute Engine say about a managed instance group."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from autoscaler.clouds.calls import excerpt
from autoscaler.sdk import Busy, Group, Instance, PluginError, Refused, Stage

_ARRIVING = {"CREATING", "CREATING_WITHOUT_RETRIES", "RESUMING", "STARTING", "VERIFYING"}
_BOOTING = {"PENDING", "PROVISIONING", "STAGING"}
_AT_REST = {"STOPPED", "SUSPENDED", "TERMINATED"}
_BUSY = {"RATE_LIMIT_EXCEEDED", "RESOURCE_NOT_READY", "RESOURCE_OPERATION_RATE_EXCEEDED"}


def group(manager: Any, members: Sequence[Any]) -> Group:
    # The SDK reads any JSON object as a manager, and its missing size as 0.
    if not manager.name:
        raise PluginError("Compute Engine sent no description of the group")
    standby = bool(manager.target_stopped_size or manager.target_suspended_size)
    # By ID, since an instance can be on two pages of a list that changed meanwhile.
    staged = {_id(each): (each, _stage(each, standby)) for each in members}
    failures = (
        each.last_attempt.errors.errors
        for each, stage in staged.values()
        if stage in (Stage.ARRIVING, Stage.UNHEALTHY)
    )
    return Group(
        size=manager.target_size,
        instances=tuple(
            Instance(
                id=key, stage=stage, launched=bool(each.instance_status or each.id), zone=_zone(key)
            )
            for key, (each, stage) in staged.items()
        ),
        busy="" if manager.status.is_stable else _doing(each for each, _ in staged.values()),
        launch_error=next((_told(errors) for errors in failures if errors), ""),
        balanced_zones=_balanced_zones(manager),
    )


def check_outcome(operation: Any) -> None:
    """Raise what a finished operation ended in."""
    errors = operation.error.errors
    if not errors and operation.http_error_status_code < 400:
        return
    codes = {each.code for each in errors}
    failure: type[PluginError] = Refused
    if not codes or "INTERNAL_ERROR" in codes:
        # It broke off somewhere, which does not show that it had done nothing by then.
        failure = PluginError
    elif codes <= _BUSY:
        failure = Busy
    cause = _told(errors) if errors else excerpt(operation.http_error_message)
    raise failure(f"the Compute Engine operation failed: {cause}")


def _id(member: Any) -> str:
    # One that is yet to be created has a URL too, unless it is queued. That is deleted by name.
    return "/".join(member.instance.split("/")[-4:]) or str(member.name)


def _zone(instance_id: str) -> str:
    return instance_id.split("/")[1] if instance_id.startswith("zones/") else ""


def _balanced_zones(manager: Any) -> list[str]:
    zones = [each.zone.rpartition("/")[2] for each in manager.distribution_policy.zones]
    # It is PROACTIVE if the reply does not say.
    proactive = manager.update_policy.instance_redistribution_type != "NONE"
    return zones if proactive and len(zones) > 1 else []


def _stage(member: Any, standby: bool) -> Stage:
    action, status, target = member.current_action, member.instance_status, member.target_status
    if action == "REFRESHING":
        # It changes settings, such as the target pools, and leaves the VM as it is.
        action = "NONE"
    if action in ("DELETING", "ABANDONING") or target in ("DELETED", "ABANDONED"):
        return Stage.LEAVING
    if action in ("STOPPING", "SUSPENDING") or target in _AT_REST:
        return Stage.ASIDE
    if action in _ARRIVING or (action == "NONE" and status in _BOOTING):
        return Stage.ARRIVING
    if action == "NONE" and status == "RUNNING":
        return Stage.IN_SERVICE
    # A preempted instance is stopped as well, but it counts towards the size.
    if action == "NONE" and status in _AT_REST and standby and not target:
        return Stage.ASIDE
    return Stage.UNHEALTHY


def _doing(members: Iterable[Any]) -> str:
    actions = Counter(each.current_action for each in members if each.current_action != "NONE")
    counts = ", ".join(f"{count} {action.lower()}" for action, count in sorted(actions.items()))
    return "the group is not stable" + (f" ({counts})" if counts else "")


def _told(errors: Sequence[Any]) -> str:
    return excerpt("; ".join(f"{each.code}: {each.message}" for each in errors))
