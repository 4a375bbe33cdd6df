"""The contract that a `Cloud` has to keep, as a check to run in its author's own tests."""

import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any

import trio
from attrs import frozen

from autoscaler.sdk import Busy, Cloud, Config, Group, Refused, Stage

__all__ = ["check_cloud"]


def check_cloud(
    cloud: Cloud,
    config: Config,
    *,
    missing: Config | None = None,
    patience: float = 600.0,
    pause: float = 2.0,
) -> None:
    """Raise AssertionError at the first breach. Call it from a test that is not async.

    It adds two instances to the group that `config` names, and then terminates those two, so give
    it a fake or a group made for the purpose. The group must be settled, with room for two more.
    If it is `oldest_first`, it must also be empty, since no newer instance could be removed.
    After a breach, those two are left for you to look at.
    `missing` names a group that does not exist; by default "-missing" is added to the last group
    key. The cloud gets `patience` seconds to settle after each change, and is read every `pause`.
    """
    keys = cloud.GROUP_KEYS
    _require(keys and not isinstance(keys, str), "GROUP_KEYS must be a tuple of at least one key")
    _require(all(map(config.get, keys)), f"config must have each of GROUP_KEYS: {', '.join(keys)}")
    _require(cloud.INSTANCE_ATTRIBUTE, "INSTANCE_ATTRIBUTE must name a node attribute")
    missing = missing or {**config, keys[-1]: f"{config[keys[-1]]}-missing"}
    trio.run(_Check(cloud, config, patience, pause).run, missing)


@frozen
class _Check:
    cloud: Cloud
    config: Config
    patience: float
    pause: float

    async def run(self, missing: Config) -> None:
        absent = await _call(self.cloud.describe, missing)
        _require(absent is None, "describe must return None for a group that does not exist")
        before = await self._settled("at the start")
        empty = not before.instances
        _require(empty or not before.oldest_first, "a group that is oldest_first must start empty")
        first, second = await self._grow(before)
        await self._remove(first)
        await self._remove_again(first)
        await self._remove(second)

    async def _grow(self, before: Group) -> list[str]:
        size = before.size + 2 * max((each.weight for each in before.instances), default=1)
        for _ in range(2):
            await _call(self.cloud.resize, self.config, size)
            seen = (await self._describe()).size
            _require(seen == size, f"after resize to {size}, the size must be that, and is {seen}")
        after = await self._settled("after resize")
        _require(_serving(before) <= _serving(after), "resize must keep the instances there were")
        new = _serving(after) - _serving(before)
        added = [each for each in after.instances if each.id in new]
        _require(len(added) == 2, f"resize should have added 2 instances, and added {len(added)}")
        # In the order in which the agent could remove them.
        if after.balanced_zones and not after.oldest_first:
            zones = Counter(each.zone for each in after.instances for _ in range(each.weight))
            added.sort(key=lambda each: -zones[each.zone])
        return [each.id for each in added]

    async def _remove(self, doomed: str) -> None:
        before = await self._describe()
        size = before.size - next(each.weight for each in before.instances if each.id == doomed)
        await _call(self.cloud.remove, self.config, doomed)
        seen = await self._describe()
        _require(seen.size == size, f"remove must lower the size to {size}, and left {seen.size}")
        _require(doomed not in _serving(seen), "a removed instance must be LEAVING or absent")
        after = await self._settled("after remove")
        kept = _serving(before) - {doomed}
        _require(_serving(after) == kept, "remove must take the named instance, and no other")

    async def _remove_again(self, instance_id: str) -> None:
        """No made-up ID is tried as well, since it could be some real machine's."""
        before, what = await self._describe(), "an instance that has gone"
        try:
            await _call(self.cloud.remove, self.config, instance_id)
        except Refused as error:
            _require(not isinstance(error, Busy), f"removing {what} must not raise Busy")
        except Exception as error:
            raise AssertionError(f"removing {what} must raise Refused, or nothing") from error
        after = await self._describe()
        same = (before.size, _serving(before)) == (after.size, _serving(after))
        _require(same, f"removing {what} must change nothing")

    async def _settled(self, when: str) -> Group:
        deadline = trio.current_time() + self.patience
        while True:
            group = await self._describe()
            counted = [each for each in group.instances if each.stage is not Stage.ASIDE]
            serving = sum(each.weight for each in counted if each.stage is Stage.IN_SERVICE)
            if serving == group.size == sum(each.weight for each in counted) and not group.busy:
                return group
            state = f"size {group.size}, {serving} in service, {len(counted)} listed {group.busy}"
            _require(trio.current_time() < deadline, f"the group did not settle {when}: {state}")
            await trio.sleep(self.pause)

    async def _describe(self) -> Group:
        group = await _call(self.cloud.describe, self.config)
        if not isinstance(group, Group):
            raise AssertionError(f"describe must return a Group, and returned {group!r}")
        ids = [each.id for each in group.instances]
        _require(len(set(ids)) == len(ids) and all(ids), "each instance needs an ID of its own")
        placed = all(each.zone for each in group.instances if each.stage is Stage.IN_SERVICE)
        _require(placed or not group.balanced_zones, "with balanced_zones, instances need a zone")
        return group


async def _call(method: Callable[..., Any], *arguments: object) -> Any:
    result = method(*arguments)
    return await result if inspect.isawaitable(result) else result


def _serving(group: Group) -> set[str]:
    return {each.id for each in group.instances if each.stage is Stage.IN_SERVICE}


def _require(condition: object, message: str) -> None:
    # Not `assert`, which -O removes.
    if not condition:
        raise AssertionError(message)
