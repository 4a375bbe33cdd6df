"""Reads the policy files again when they change. The agent's own config waits for a reload."""

from collections.abc import Callable, Sequence
from functools import partial

import structlog
import trio

from autoscaler.agent.host import Host
from autoscaler.config.policy_files import PolicyFile, Stamps, read_policy_directory, stamps
from autoscaler.runtime.conditions import Conditions
from autoscaler.tasks.deadline import Failed, bounded

log = structlog.get_logger(module="policy")

_LOOK_EVERY = 1.0
_DEADLINE = 60.0


async def watch_policies(
    directory: str,
    applied: Stamps,
    read: Sequence[PolicyFile],
    deliver: Callable[[Sequence[PolicyFile]], object],
    conditions: Conditions,
    host: Host,
) -> None:
    def read_if_still(expected: Stamps) -> Sequence[PolicyFile] | None:
        found = read_policy_directory(directory, host.disk, read)
        return found if stamps(directory) == expected else None

    async def look(before: Stamps) -> tuple[Stamps, Sequence[PolicyFile] | None]:
        now = await host.run_blocking(partial(stamps, directory))
        # Only once it has come to rest: a file may be half written, or between two renames.
        if now == applied or now != before:
            return now, None
        return now, await host.run_blocking(partial(read_if_still, now))

    seen = applied
    while True:
        await trio.sleep(_LOOK_EVERY)
        result = await bounded(_DEADLINE, partial(look, seen))
        if isinstance(result, Failed):
            conditions.report("watch", "cannot watch the policy directory", result.reason)
            continue
        conditions.clear("watch")
        seen, found = result
        if found is not None:
            log.info("the policy files have changed", dir=directory)
            applied, read = seen, found
            deliver(found)
