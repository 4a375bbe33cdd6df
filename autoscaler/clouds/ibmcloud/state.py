"""What the replies of IBM Cloud say about an instance group."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from attrs import frozen

from autoscaler.clouds.calls import Record, excerpt
from autoscaler.sdk import Group, Instance, Stage

_STAGES = {"pending": Stage.ARRIVING, "healthy": Stage.IN_SERVICE, "deleting": Stage.LEAVING}
_MOST_MEMBERS = 1000
_MOST_IN_A_LOAD_BALANCER = 50


@frozen
class IbmMember:
    name: str
    """Its instance's, which is also the default host name."""
    created: datetime
    instance: Instance

    @property
    def stays(self) -> bool:
        return self.instance.stage is not Stage.LEAVING


@frozen(kw_only=True)
class InstanceGroup(Group):
    """A group, with the names by which its instances' nodes can be recognised."""

    ids_by_name: Mapping[str, str]


def group(found: Record, listed: Sequence[Record], managers: Sequence[Record]) -> InstanceGroup:
    """`listed` are its memberships. Their instances come oldest first."""
    # By ID, since one can be on two pages of a list that changed meanwhile.
    unique = {each["id"]: _membership(each) for each in listed}
    members = sorted(unique.values(), key=lambda each: each.created)
    count, staying = found["membership_count"], [each for each in members if each.stays]
    gave_up = found["status"] == "unhealthy"
    return InstanceGroup(
        # What IBM has given up on is not on its way. Left out, it is ordered again if it is needed.
        size=min(count, len(staying)) if gave_up else count,
        instances=tuple(each.instance for each in members),
        max=_MOST_IN_A_LOAD_BALANCER if found.get("load_balancer_pool") else _MOST_MEMBERS,
        busy=next(_doing(found["status"], count, members), ""),
        launch_error=_why_unhealthy(found) if gave_up else "",
        no_changes=next(_locks(found, managers), ""),
        no_removals=_tie(staying),
        oldest_first=True,
        ids_by_name={each.name: each.instance.id for each in members if each.name},
    )


def _tie(staying: Sequence[IbmMember]) -> str:
    tied = [each.instance.id for each in staying if each.created == staying[0].created]
    if len(tied) < 2:
        return ""
    return (
        f"IBM Cloud deletes the oldest instance, and {tied[0]} and {tied[1]} are of the same age; "
        "drain one of them and delete its membership"
    )


def _membership(record: Record) -> IbmMember:
    machine = record.get("instance") or {}
    instance = Instance(
        id=machine.get("id") or record["id"],
        stage=_STAGES.get(record["status"], Stage.UNHEALTHY),
        # The end of such a membership would leave its instance running, outside the group.
        protected=not record["delete_instance_on_membership_delete"],
        launched=bool(machine.get("id")) and "deleted" not in machine,
    )
    return IbmMember(
        machine.get("name", ""), datetime.fromisoformat(record["created_at"]), instance
    )


def _doing(status: str, count: int, members: Sequence[IbmMember]) -> Iterator[str]:
    # An unhealthy group has stopped trying, so there is nothing to wait for.
    if status not in ("healthy", "unhealthy"):
        yield f"the group is {excerpt(status)}"
    if not all(each.stays for each in members):
        yield "the group is deleting an instance"
    elif len(members) > count:
        yield "the group has more instances than its count"


def _why_unhealthy(found: Record) -> str:
    reasons = [each["message"] for each in found.get("lifecycle_reasons") or ()]
    return excerpt("; ".join(["the group cannot reach its membership count", *reasons]))


def _locks(found: Record, managers: Sequence[Record]) -> Iterator[str]:
    if "deleting" in (found["status"], found.get("lifecycle_state")):
        yield "the group is being deleted"
    if found.get("lifecycle_state") == "suspended":
        yield "IBM Cloud has suspended the group"
    for manager in managers:
        if manager["management_enabled"] and manager.get("manager_type") != "scheduled":
            yield f"the autoscale manager {excerpt(manager['name'])} sets the count; disable it"
