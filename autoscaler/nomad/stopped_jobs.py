"""Tells a stopped job from a disabled policy, since `nomad job stop` disables its policies."""

import math
from functools import partial

import trio

from autoscaler.nomad import api
from autoscaler.nomad.client import NomadClient
from autoscaler.nomad.policy_cache import PolicyCache, namespace_of
from autoscaler.tasks.deadline import Failed, bounded

_DEADLINE = 10.0
_PACE = 0.02
# A job can stop or start with no change to a policy that is disabled anyway.
_LOOK_AGAIN_AFTER = 300.0
_LOOKED_AT_AGAIN = 20


async def follow_stopped_jobs(client: NomadClient, known: PolicyCache) -> None:
    """Keep `known.stopped` up to date, with one request at a time."""

    async def is_stopped(stub: api.PolicyStub) -> bool:
        reply = await client.scale_status(namespace_of(stub), stub.target.get("Job", ""))
        return bool(reply and api.structure(reply.json(), api.ScaleStatus, "status").job_stopped)

    again_at = trio.current_time() + _LOOK_AGAIN_AFTER
    while True:
        known.listed_again = trio.Event()
        stubs = {(key, stub.modify_index): stub for key, stub in known.disabled.items()}
        known.stopped = {key: each for key, each in known.stopped.items() if key in stubs}
        due = [key for key in stubs if key not in known.stopped]
        if trio.current_time() >= again_at:
            due += list(known.stopped)[:_LOOKED_AT_AGAIN]
            again_at = trio.current_time() + _LOOK_AGAIN_AFTER
        for key in due:
            found = await bounded(_DEADLINE, partial(is_stopped, stubs[key]))
            known.stopped.pop(key, None)
            known.stopped[key] = None if isinstance(found, Failed) else found
            await trio.sleep(_PACE)
        with trio.move_on_at(again_at if stubs else math.inf):
            await known.listed_again.wait()
