from collections.abc import Mapping
from typing import Any

from attrs import Factory, frozen

from autoscaler.net.connection_pools import Budget
from autoscaler.net.http import Reply
from autoscaler.nomad import api, client
from autoscaler.sdk import PluginError
from autoscaler.text.duration import format_duration, parse_duration


class NoLocks(PluginError):
    """A Nomad older than 1.7, which takes a lock call for a plain write and lets everyone win."""

    def __init__(self) -> None:
        super().__init__("this Nomad has no locks; high availability needs Nomad 1.7 or later")


@frozen(kw_only=True)
class Variable:
    """A Nomad variable. Only a management token is shown whether it is locked."""

    path: str
    create_index: int = 0
    modify_index: int = 0
    items: dict[str, str] = Factory(dict)

    @property
    def is_unchanged(self) -> bool:
        """If taking a lock made it, that lock is still held, since freeing it is a change."""
        return self.modify_index == self.create_index


@frozen(kw_only=True)
class _Granted:
    path: str
    lock: dict[str, Any] | None = None


@frozen
class VariableClient:
    """A client for Nomad's variables and their locks, in one namespace."""

    nomad: client.NomadClient
    namespace: str

    async def acquire(
        self, path: str, lock_id: str, ttl: float, delay: float, items: Mapping[str, str]
    ) -> bool:
        times = {"TTL": format_duration(ttl), "LockDelay": format_duration(delay)}
        body = {"Path": path, "Items": items, "Lock": {"ID": lock_id, **times}}
        if (reply := await self._send("PUT", path, {"lock-acquire": ""}, body, no=(409,))) is None:
            return False
        granted = api.structure(reply.json(), _Granted, "reply about a lock")
        if granted.lock is None:
            raise NoLocks
        return granted.lock.get("ID") == lock_id

    async def renew(self, path: str, lock_id: str) -> float | None:
        """The lock's TTL, or None if it is not ours."""
        body = {"Path": path, "Lock": {"ID": lock_id}}
        if (
            reply := await self._send("PUT", path, {"lock-renew": ""}, body, no=(404, 409))
        ) is None:
            return None
        try:
            return parse_duration(reply.json()["Lock"]["TTL"])
        except (KeyError, TypeError, ValueError):
            raise PluginError("Nomad's reply to a renewal has no TTL") from None

    async def release(self, path: str, lock_id: str, *, stopping: bool = False) -> None:
        """It is no error if the lock is free, or another's."""
        # An agent that is stopping is in a hurry, and its many connections for reading are idle.
        body, budget = {"Lock": {"ID": lock_id}}, client.READS if stopping else client.LOCKS
        try:
            await self._send("PUT", path, {"lock-release": ""}, body, no=(409,), budget=budget)
        except client.NomadError as error:
            if not any(text in str(error) for text in ("doesn't hold a lock", "doesn't exist")):
                raise

    async def put(
        self, path: str, items: Mapping[str, str], *, budget: Budget = client.LOCKS
    ) -> None:
        await self._send("PUT", path, {}, {"Path": path, "Items": items}, budget=budget)

    async def replace(self, path: str, items: Mapping[str, str], index: int) -> bool:
        """Only if the variable has this ModifyIndex, or with 0, does not exist."""
        body, cas = {"Path": path, "Items": items}, {"cas": str(index)}
        return bool(await self._send("PUT", path, cas, body, no=(409,), budget=client.WRITES))

    async def delete(self, path: str) -> None:
        await self._send("DELETE", path, {}, None, no=(204, 404, 409))

    async def read(
        self, path: str, *, after: int = 0, wait: float = 0, budget: Budget = client.LOCKS
    ) -> Variable | None:
        try:
            reply = await self._send(
                "GET", path, client.blocking_params(after, wait), None, budget=budget
            )
        except client.NomadError as error:
            # A proxy's 404 does not show that there is no such variable.
            if error.status == 404 and "variable not found" in error.said:
                return None
            raise
        return api.structure(reply.json(), Variable, "variable") if reply else None

    async def under(
        self, prefix: str, *, after: int = 0, wait: float = 0, budget: Budget = client.WATCHES
    ) -> tuple[list[Variable], int]:
        """The variables under a prefix, without their items, and the list's index."""
        params = {"prefix": prefix, **client.blocking_params(after, wait)}
        needs = f'"list" on the variables {prefix}* in namespace {self.namespace}'
        reply = await self.nomad.send(
            "GET", "/v1/vars", self.namespace, budget, params, needs=needs
        )
        found = await api.structure_list(reply.json(), Variable, "list of variables")
        return found, client.index_of(reply)

    async def _send(
        self,
        method: str,
        path: str,
        params: Mapping[str, str],
        body: object,
        *,
        no: tuple[int, ...] = (),
        budget: Budget = client.LOCKS,
    ) -> Reply | None:
        budget = client.WATCHES if "index" in params else budget
        capability = {"GET": "read", "DELETE": "destroy"}.get(method, "write")
        needs = f'"{capability}" on the variable {path} in namespace {self.namespace}'
        try:
            return await self.nomad.send(
                method, f"/v1/var/{path}", self.namespace, budget, params, body, needs=needs
            )
        except client.NomadError as error:
            if error.status in no:
                return None
            # Only a plain write needs items.
            if "missing required Items" in error.said and any("lock-" in key for key in params):
                raise NoLocks from None
            raise
