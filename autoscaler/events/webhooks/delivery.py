"""A bounded queue and one sender for each webhook. Both outlive reloads."""

import random
import re
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial

import trio
from attrs import define, field, frozen

from autoscaler.config.agent import Webhook
from autoscaler.events.redaction import Redact
from autoscaler.events.webhooks.bodies import Notice, body, notice_of
from autoscaler.net.connection_pools import Budget
from autoscaler.net.http import Client, Reply
from autoscaler.net.retry_after import retry_after
from autoscaler.runtime.conditions import Conditions
from autoscaler.runtime.context import Meter
from autoscaler.runtime.events import AgentEvent
from autoscaler.tasks import bugs
from autoscaler.tasks.backoff import Backoff
from autoscaler.tasks.deadline import Failed, bounded

QUEUE = 200
TRIES = 6
_DEADLINE = 10.0
_LONGEST_PAUSE = 60
_BUDGET = Budget("webhooks", 4)
# How the HTTP parser quotes what it could not read.
_QUOTED_BYTES = re.compile(r""":? (bytearray\(|b['"]).*""", re.S)


@frozen(repr=False)
class WebhookEndpoint:
    """One `webhook` block, with the client that reaches it."""

    settings: Webhook
    client: Client
    path: str


@define
class _Outbox:
    endpoint: WebhookEndpoint
    waiting: deque[Notice] = field(factory=deque)
    sending: bool = False
    dropped: int = 0
    """Since the last that got through."""
    filled: trio.Event = field(factory=trio.Event)
    scope: trio.CancelScope = field(factory=trio.CancelScope)
    conditions: Conditions = field(factory=Conditions)


@define
class Webhooks:
    """The subscriber that posts events to the configured webhooks."""

    agent: str
    redact: Redact
    meter: Meter
    chance: random.Random
    now: Callable[[], float]
    _outboxes: dict[str, _Outbox] = field(factory=dict)

    def notice(self, event: AgentEvent) -> None:
        if not self._outboxes or (notice := notice_of(event, self.now())) is None:
            return
        for name, outbox in self._outboxes.items():
            wanted = outbox.endpoint.settings.events
            if notice.event in wanted or (notice.event == "stall" and notice.alert in wanted):
                if len(outbox.waiting) >= QUEUE:
                    outbox.waiting.popleft()
                    self._drop(name, outbox)
                outbox.waiting.append(notice)
                outbox.filled.set()

    def switch_to(self, endpoints: Mapping[str, WebhookEndpoint], nursery: trio.Nursery) -> None:
        for name in self._outboxes.keys() - endpoints.keys():
            self._outboxes.pop(name).scope.cancel()
        for name, endpoint in endpoints.items():
            if name not in self._outboxes:
                self._outboxes[name] = outbox = _Outbox(endpoint)
                nursery.start_soon(self._run, name, outbox, name=f"webhook {name}")
            self._outboxes[name].endpoint = endpoint

    async def flush(self) -> None:
        """For a stop, which gives it a deadline."""
        while any(each.waiting or each.sending for each in self._outboxes.values()):  # noqa: ASYNC110
            await trio.sleep(0.02)

    async def _run(self, name: str, outbox: _Outbox) -> None:
        with outbox.scope:
            while True:
                await outbox.filled.wait()
                outbox.filled, outbox.sending = trio.Event(), True
                while outbox.waiting:
                    with bugs.contained():
                        await self._deliver(name, outbox, outbox.waiting.popleft())
                outbox.sending = False

    async def _deliver(self, name: str, outbox: _Outbox, notice: Notice) -> None:
        backoff = Backoff(self.chance)
        for _ in range(TRIES):
            endpoint, dropped = outbox.endpoint, outbox.dropped
            content = body(notice, endpoint.settings.format, self.agent, dropped, self.redact)
            post = partial(endpoint.client.request, "POST", endpoint.path, _BUDGET, once=True)
            reply = await bounded(_DEADLINE, partial(post, json_body=content))
            if not isinstance(reply, Failed) and 200 <= reply.status < 300:
                outbox.dropped -= dropped
                outbox.conditions.clear(name, webhook=name)
                self.meter.count("webhook.sent_count", webhook=name)
                return
            cause = _without_what_was_said(reply)
            outbox.conditions.report(name, "cannot deliver to a webhook", cause, webhook=name)
            if not isinstance(reply, Failed):
                if reply.status < 500 and reply.status not in (408, 429):
                    break
                asked = retry_after(reply.headers.get("retry-after", "")) or 0
                await trio.sleep(min(asked, _LONGEST_PAUSE))
            await backoff.wait()
        self._drop(name, outbox)

    def _drop(self, name: str, outbox: _Outbox) -> None:
        outbox.dropped += 1
        self.meter.count("webhook.dropped_count", webhook=name)


def _without_what_was_said(reply: Reply | Failed) -> str:
    """A receiver may echo the request, whose path and headers are its secrets."""
    if isinstance(reply, Failed):
        return _QUOTED_BYTES.sub("", reply.reason)
    return reply.describe_status()
