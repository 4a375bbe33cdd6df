"""The simulated Nomad's variables, as far as locks, pauses and resizes use them."""

import json
import math
from functools import partial

import trio
from attrs import Factory, define

from autoscaler.sim.nomad.jobs import Json
from autoscaler.sim.nomad.state import State
from autoscaler.sim.wire import Request, Response, reply
from autoscaler.text.duration import format_duration, parse_duration

LIST_VARIABLES = "/v1/vars"
VARIABLE = "/v1/var/"


@define(eq=False)
class SimVariable:
    path: str
    create_index: int
    modify_index: int = 0
    items: Json | None = None
    lock: str | None = None
    ttl: float = 0.0
    delay: float = 0.0
    expires: float = math.inf
    """Past this the lock cannot be renewed, though it is not free until the delay is over."""

    def metadata(self) -> Json:
        return {
            "Path": self.path,
            "CreateIndex": self.create_index,
            "ModifyIndex": self.modify_index,
        }

    def for_its_holder(self) -> Response:
        lock = {"ID": self.lock, "TTL": format_duration(self.ttl)}
        return reply(200, json.dumps(self.metadata() | {"Lock": lock}))


@define
class SimVariables:
    """The simulated Nomad's variables and locks."""

    state: State
    stored: dict[tuple[str, str], SimVariable] = Factory(dict)
    index: int = 1
    _changed: trio.Event = Factory(trio.Event)

    async def wait(self, request: Request) -> None:
        after = int(request.params.get("index", 0))
        with trio.move_on_after(parse_duration(request.params.get("wait", "5m"))):
            while self._index_for(request) <= after:
                await self._changed.wait()

    def answer(self, request: Request, rights: str) -> Response:
        """`rights` are the token's capabilities on variables, such as "read write"."""
        params, key = request.params, _key(request)
        if request.path == LIST_VARIABLES:
            found = [
                each.metadata()
                for (namespace, path), each in sorted(self.stored.items())
                if namespace == key[0] and path.startswith(params["prefix"]) and "list" in rights
            ]
            return reply(200, json.dumps(found), {"X-Nomad-Index": str(self.index)})
        if {"GET": "read", "DELETE": "destroy"}.get(request.method, "write") not in rights:
            return reply(403, "Permission denied")
        variable = self.stored.get(key)
        if "lock-acquire" in params:
            return self._acquire(key, variable, request.json())
        if "lock-release" in params and not (variable and variable.lock):
            return reply(500, f"variable doesn't {'hold a lock' if variable else 'exist'}")
        if request.method == "PUT" and not any(name.startswith("lock-") for name in params):
            index = variable.modify_index if variable else 0
            if int(params.get("cas", index)) != index:
                return reply(409, json.dumps(variable.metadata() if variable else {}))
            return self.put(key, request.json()["Items"])
        if variable is None:
            return reply(204) if request.method == "DELETE" else reply(404, "variable not found")
        if request.method == "GET":
            return reply(200, json.dumps(variable.metadata() | {"Items": variable.items}))
        if variable.lock != (None if request.method == "DELETE" else request.json()["Lock"]["ID"]):
            return reply(409)
        if "lock-renew" in params:
            if trio.current_time() >= variable.expires:
                return reply(409)
            self._start_timer(variable)
            return variable.for_its_holder()
        if request.method == "DELETE":
            del self.stored[key]
        self._free(variable)
        return reply(204 if request.method == "DELETE" else 200)

    def put(self, key: tuple[str, str], items: Json) -> Response:
        variable = self.stored.setdefault(key, SimVariable(key[1], self.state.index + 1))
        if variable.lock:
            return reply(409)
        variable.items = items
        self._touch(variable)
        return reply(200, json.dumps(variable.metadata() | {"Items": items}))

    def renumber(self) -> None:
        """After a reset of the indexes: no variable is from later than the cluster's present."""
        for variable in sorted(self.stored.values(), key=lambda each: each.create_index):
            changed = variable.modify_index != variable.create_index
            self._touch(variable)
            variable.create_index = variable.modify_index
            if changed:
                self._touch(variable)

    def _acquire(self, key: tuple[str, str], variable: SimVariable | None, body: Json) -> Response:
        asked = body["Lock"]
        if variable and variable.lock not in (None, asked["ID"]):
            return reply(409)
        variable = self.stored.setdefault(key, SimVariable(key[1], self.state.index + 1))
        variable.lock, variable.items = asked["ID"] or self.state.new_id(), body.get("Items")
        variable.ttl, variable.delay = map(parse_duration, (asked["TTL"], asked["LockDelay"]))
        self._start_timer(variable)
        self._touch(variable)
        return variable.for_its_holder()

    def _start_timer(self, variable: SimVariable) -> None:
        variable.expires = expires = trio.current_time() + 2 * variable.ttl
        self.state.timers.at(expires, partial(self._expire, variable, expires))

    def _expire(self, variable: SimVariable, expires: float) -> None:
        if variable.expires == expires:
            # As in Nomad, this frees whoever holds the lock by then.
            self.state.timers.after(variable.delay, partial(self._free, variable))

    def _free(self, variable: SimVariable) -> None:
        variable.lock, variable.expires = None, math.inf
        self._touch(variable)

    def _touch(self, variable: SimVariable) -> None:
        self.state.index += 1
        self.index = variable.modify_index = self.state.index
        self._changed.set()
        self._changed = trio.Event()

    def _index_for(self, request: Request) -> int:
        variable = self.stored.get(_key(request))
        return variable.modify_index if variable else self.index


def _key(request: Request) -> tuple[str, str]:
    return request.params.get("namespace") or "default", request.path.removeprefix(VARIABLE)
