"""The simulator's network, with faults that a test switches on and off."""

import json

import trio
from attrs import evolve

from autoscaler.sim import wire


class Wire(wire.Wire):
    def __init__(self, servers):
        super().__init__(self.exchange)
        self.servers = servers
        self.requests = []
        self._faults = []

    def inject(self, fault, when):
        """Apply `fault(request, proceed)` to matching requests. Returns what undoes it."""
        entry = (fault, when)
        self._faults.append(entry)
        return lambda: self._faults.remove(entry)

    def alter(self, address, fault, when):
        """Make `fault` a part of that server for good, beneath any that are injected."""
        server = self.servers[address]
        handle = server.handle
        server.handle = lambda request: fault(request, handle) if when(request) else handle(request)

    def seen(self, when):
        return [request for request in self.requests if when(request)]

    async def exchange(self, request):
        self.requests.append(request)
        await trio.lowlevel.checkpoint()
        if request.server not in self.servers:
            await refuse(request, None)
        proceed = self.servers[request.server].handle
        for fault, when in self._faults:
            if when(request):
                return await fault(request, proceed)
        return await proceed(request)


async def hang(request, proceed):
    await trio.sleep_forever()


async def refuse(request, proceed):
    raise wire.refused()


async def cut(request, proceed):
    """The request takes effect, and its reply is lost."""
    await proceed(request)
    raise wire.cut()


def answer(status, text=""):
    async def fault(request, proceed):
        return wire.reply(status, text)

    return fault


def edit(change):
    """The server answers, and `change` makes other JSON of its JSON."""

    async def fault(request, proceed):
        reply = await proceed(request)
        if reply.status_code != 200:
            return reply
        return wire.reply(200, json.dumps(change(json.loads(await reply.aread()))), reply.headers)

    return fault


async def ignore_index(request, proceed):
    """Nomad does this with a scale call's before 1.8.2."""
    body = json.dumps(request.json() | {"JobModifyIndex": 0})
    return await proceed(evolve(request, body=body.encode()))


def delay(seconds):
    async def fault(request, proceed):
        await trio.sleep(seconds)
        return await proceed(request)

    return fault
