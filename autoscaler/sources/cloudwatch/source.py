"""The `cloudwatch` source: one expression for GetMetricData."""

import math
from collections.abc import Sequence

import structlog
from attrs import evolve, frozen

from autoscaler.clouds.aws.api import Api
from autoscaler.clouds.calls import Calls
from autoscaler.decide.readings import whole_buckets
from autoscaler.drivers.kit import Kit
from autoscaler.sdk import Config, Query, Series
from autoscaler.sources.batching import Batcher, BatchMemory, Gathering
from autoscaler.sources.cloudwatch.sender import CloudWatchSender
from autoscaler.sources.cloudwatch.settings import DRIVER, parse, period_of
from autoscaler.sources.throttle import Throttle

log = structlog.get_logger(module="cloudwatch")

# Requests have a quota, and a point is seldom newer than a minute, so a wait costs little.
_GATHERING = Gathering(seconds=1.0, fewest_queries=2)


@frozen
class CloudWatch:
    """A metric source on Amazon CloudWatch."""

    period: int
    _batcher: Batcher[list[Series]]

    async def query(self, query: Query) -> Sequence[Series]:
        DRIVER.check_query(query.text, instant=query.start == query.end)
        period = period_of(query.text, self.period)
        found = (evolve(each, period=period) for each in await self._batcher.ask(query))
        return [whole_buckets(each, -math.inf, query.end) for each in found]


def connect(config: Config, kit: Kit) -> CloudWatch:
    settings = parse(config)
    aws = settings.aws
    if aws.ignored:
        log.warning("some settings for AWS credentials have no effect", keys=list(aws.ignored))
    api = Api(aws, kit.env, service=("cloudwatch", "CLOUDWATCH"))
    account = aws.role.arn if aws.role else aws.keys.id if aws.keys else ""
    throttle = Throttle.of(kit, f"CloudWatch in {api.region}", account, settings.rate)
    # Threads of its own, so that hung queries hold up no node group.
    calls = Calls(f'apm "{kit.name}"', kit.threads, kit.chance, readers=settings.max_connections)
    sender = CloudWatchSender(settings.period, api, calls, throttle)
    memory = kit.state.keep(BatchMemory(), kit.name, api.region, account)
    gathering = _GATHERING if settings.batches_queries else None
    batcher = Batcher(sender, gathering, memory, kit.chance, sender.wait_turn)
    return CloudWatch(settings.period, batcher)
