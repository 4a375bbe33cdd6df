"""The `aws-asg` target: EC2 Auto Scaling groups."""

import random
from collections.abc import Callable, Mapping
from functools import partial

import structlog
from attrs import field, frozen

from autoscaler.clouds import aws_state
from autoscaler.clouds.aws_api import Api
from autoscaler.clouds.aws_state import Record
from autoscaler.clouds.calls import Calls
from autoscaler.clouds.threads import Threads
from autoscaler.cluster.groups import Cloud, Group, NodeGroup
from autoscaler.config.clouds import AwsAgent, AwsPolicy, aws_agent, aws_policy
from autoscaler.sdk import Config, PluginError

log = structlog.get_logger(module="aws-asg")

_MOST_PAGES = 10


def connect(
    config: Config,
    env: Mapping[str, str],
    threads: Threads,
    chance: random.Random,
    kept: dict[object, object],
) -> Cloud:
    """Raise BadSetting. It may read files, but it uses no network."""
    agent = aws_agent(config)
    if agent.ignored:
        log.warning("some settings for AWS credentials have no effect", keys=list(agent.ignored))
    return _Aws(config, agent, Api(agent, env), Calls("aws", threads, chance))


@frozen
class _Aws:
    config: Config = field(repr=False)
    agent: AwsAgent
    api: Api
    calls: Calls

    def group(self, config: Config, /) -> NodeGroup:
        policy = aws_policy(self.config, config)
        return _Asg(self.agent, policy, self.api, self.calls.on(policy))


@frozen
class _Asg:
    agent: AwsAgent
    policy: AwsPolicy
    api: Api
    calls: Calls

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
        try:
            if (found := await self._find()) is None:
                return None
            return aws_state.group(
                found,
                [] if self.policy.ignore_events else await self._activities(),
                await self._latest_refresh() if before_write else [],
                protection=self.policy.scale_in_protection,
            )
        except (KeyError, TypeError, ValueError) as error:
            raise PluginError(f"AWS described the group incompletely: {error!r}") from None

    async def resize(self, size: int, /) -> None:
        # SetDesiredCapacity would do, but IAM policies written for the Go agent lack it.
        await self._write(
            "update_auto_scaling_group", AutoScalingGroupName=self.policy.name, DesiredCapacity=size
        )

    async def remove(self, instance_id: str, /) -> None:
        """AWS finds the group from the instance, so the caller must know it to be in this one."""
        await self._write(
            "terminate_instance_in_auto_scaling_group",
            InstanceId=instance_id,
            ShouldDecrementDesiredCapacity=True,
        )

    async def _find(self) -> Record | None:
        names = [self.policy.name]
        groups = await self._list(
            "describe_auto_scaling_groups", "AutoScalingGroups", AutoScalingGroupNames=names
        )
        return groups[0] if groups else None

    async def _activities(self) -> list[Record]:
        return await self._list(
            "describe_scaling_activities",
            "Activities",
            aws_state.ends_search,
            AutoScalingGroupName=self.policy.name,
            MaxRecords=50,
        )

    async def _latest_refresh(self) -> list[Record]:
        # Only one runs at a time, and the newest is listed first.
        return await self._list(
            "describe_instance_refreshes",
            "InstanceRefreshes",
            AutoScalingGroupName=self.policy.name,
            MaxRecords=1,
        )

    async def _list(
        self,
        operation: str,
        key: str,
        enough: Callable[[Record], bool] = lambda _: True,
        /,
        **parameters: object,
    ) -> list[Record]:
        """Read pages up to one with a record that is `enough`. A page may be short or empty."""
        records: list[Record] = []
        for _ in range(_MOST_PAGES):
            page = await self.calls.read(partial(self.api.call, operation, **parameters))
            records += page[key]
            if not page.get("NextToken") or any(map(enough, page[key])):
                return records
            parameters["NextToken"] = page["NextToken"]
        if not records:
            raise PluginError(f"AWS sent {_MOST_PAGES} empty pages of {key}")
        return records

    async def _write(self, operation: str, /, **parameters: object) -> None:
        await self.calls.write(partial(self.api.call, operation, **parameters))
