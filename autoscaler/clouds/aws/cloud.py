"""The `aws-asg` target: EC2 Auto Scaling groups."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import structlog
from attrs import define, field

from autoscaler.clouds.aws import state
from autoscaler.clouds.aws.api import Api, Unparsable
from autoscaler.clouds.aws.settings import AwsAgent, AwsPolicy, aws_agent, aws_policy
from autoscaler.clouds.aws.state import Record, Removal
from autoscaler.clouds.calls import Calls, before_sending, complete
from autoscaler.clouds.node_group import Cloud, Group, NodeGroup, Stage
from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Config, PluginError, Refused

log = structlog.get_logger(module="aws-asg")

_Read = Callable[[Callable[[], Record]], Awaitable[Record]]

_MOST_PAGES = 10


def connect(config: Config, kit: Kit) -> Cloud:
    """Raise BadSetting. It may read files, but it uses no network."""
    agent = aws_agent(config)
    if agent.ignored:
        log.warning("some settings for AWS credentials have no effect", keys=list(agent.ignored))
    return _Aws(config, agent, Api(agent, kit.env), Calls("aws", kit.threads, kit.chance))


@define
class _Aws:
    config: Config = field(repr=False)
    agent: AwsAgent
    api: Api
    calls: Calls
    lacks_refreshes: bool = False
    """The endpoint is an emulator, such as moto, that has no DescribeInstanceRefreshes."""

    def group(self, config: Config, /) -> NodeGroup:
        policy = aws_policy(self.config, config)
        return _Asg(self, self.agent, policy, self.api, self.calls.on(policy))


@define
class _Asg:
    cloud: _Aws
    agent: AwsAgent
    policy: AwsPolicy
    api: Api
    calls: Calls
    resizes_to_remove: bool = False
    """It has weights, as of the latest `describe`."""

    @property
    def name(self) -> str:
        role = f"{self.agent.role.arn}/" if self.agent.role else ""
        return f"aws-asg/{self.api.region}/{role}{self.policy.name}"

    @property
    def attempts(self) -> int:
        return self.agent.attempts

    def instance_of(self, facts: Mapping[str, str], /) -> str | None:
        return facts.get("unique.platform.aws.instance-id") or None

    async def describe(self, *, before_write: bool) -> Group | None:
        with complete("AWS"):
            if (found := await self._find()) is None:
                return None
            group = state.group(
                found,
                [] if self.policy.ignore_events else await self._activities(),
                await self._latest_refresh() if before_write else [],
                protection=self.policy.scale_in_protection,
            )
        self.resizes_to_remove = any(each.weight > 1 for each in group.instances)
        return group

    async def resize(self, size: int, /) -> None:
        await self.calls.write(self._set_desired(size))

    async def remove(self, instance_id: str, /) -> None:
        with before_sending(), complete("AWS"):
            removal = await self._plan_removal(instance_id)
        if removal.desired is not None:
            await self.calls.write_once(self._set_desired(removal.desired))
        if removal.terminate:
            # If this is refused, a raised desired capacity has still left the size as it was.
            await self.calls.write(
                partial(
                    self.api.call,
                    "terminate_instance_in_auto_scaling_group",
                    InstanceId=instance_id,
                    ShouldDecrementDesiredCapacity=True,
                )
            )

    async def _plan_removal(self, instance_id: str) -> Removal:
        """AWS finds the group from the instance, and would end any group's, protected or not."""
        found = await self._find(partial(self.calls.read, part_of_write=True)) or {}
        members = state.instances(found, protection=self.policy.scale_in_protection)
        doomed = next((each for each in members if each.id == instance_id), None)
        if doomed is None or doomed.stage is Stage.ASIDE:
            raise Refused(f"{instance_id} is no part of the group's capacity")
        if doomed.stage is Stage.LEAVING:
            # A second decrement would cost another instance.
            return Removal(terminate=False)
        if doomed.protected:
            raise Refused(f"{instance_id} is protected from scale-in")
        if (removal := state.removal(found, members, doomed)) is None:
            raise Refused(f"{instance_id} cannot go while the capacity is over the group's MaxSize")
        return removal

    def _set_desired(self, size: int) -> Callable[[], object]:
        # SetDesiredCapacity would do, but IAM policies written for the Go agent lack it.
        return partial(
            self.api.call,
            "update_auto_scaling_group",
            AutoScalingGroupName=self.policy.name,
            DesiredCapacity=size,
        )

    async def _find(self, read: _Read | None = None) -> Record | None:
        groups = await self._list(
            read or self.calls.read,
            "describe_auto_scaling_groups",
            "AutoScalingGroups",
            AutoScalingGroupNames=[self.policy.name],
        )
        return groups[0] if groups else None

    async def _activities(self) -> list[Record]:
        return await self._list(
            self.calls.read,
            "describe_scaling_activities",
            "Activities",
            state.ends_search,
            AutoScalingGroupName=self.policy.name,
            MaxRecords=50,
        )

    async def _latest_refresh(self) -> list[Record]:
        """An endpoint that lacks the call runs no refreshes. Any error of AWS's own is raised."""
        try:
            # Only one runs at a time, and the newest is listed first.
            refreshes = await self._list(
                self.calls.read_once if self.cloud.lacks_refreshes else self.calls.read,
                "describe_instance_refreshes",
                "InstanceRefreshes",
                AutoScalingGroupName=self.policy.name,
                MaxRecords=1,
            )
        except Unparsable as error:
            if not self.cloud.lacks_refreshes:
                # A broken proxy would fail this call as well.
                await self._find()
                log.warning(
                    "taking it that the endpoint has no instance refreshes", error=str(error)
                )
            self.cloud.lacks_refreshes = True
            return []
        self.cloud.lacks_refreshes = False
        return refreshes

    async def _list(
        self,
        read: _Read,
        operation: str,
        key: str,
        enough: Callable[[Record], bool] = lambda _: True,
        /,
        **parameters: object,
    ) -> list[Record]:
        """Read pages up to one with a record that is `enough`. A page may be short or empty."""
        records: list[Record] = []
        for _ in range(_MOST_PAGES):
            page = await read(partial(self.api.call, operation, **parameters))
            records += page[key]
            if not page.get("NextToken") or any(map(enough, page[key])):
                return records
            parameters["NextToken"] = page["NextToken"]
        if not records:
            raise PluginError(f"AWS sent {_MOST_PAGES} empty pages of {key}")
        return records
