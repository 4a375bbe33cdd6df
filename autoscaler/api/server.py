"""Serves the routes with hypercorn, inside the agent's own nursery."""

import logging
import os
import random
import socket
from typing import Any

from hypercorn.config import Config
from hypercorn.trio import serve

from autoscaler.config.agent import HttpSettings
from autoscaler.runtime.conditions import Conditions
from autoscaler.tasks import bugs
from autoscaler.tasks.backoff import Backoff


class _ToOurLog(logging.Handler):
    def __init__(self, conditions: Conditions) -> None:
        super().__init__(logging.WARNING)
        self._conditions = conditions

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        cause = _cause(error) if error else record.getMessage()
        self._conditions.report("request", "cannot serve a request", cause, module="http")


def _cause(error: BaseException) -> str:
    """A socket's error is no bug of ours."""
    of_a_socket = isinstance(bugs.innermost(error), OSError)
    return bugs.describe(error) if of_a_socket else bugs.explain(error)


def listen(settings: HttpSettings) -> socket.socket:
    """Bind before anything is scaled, so that a second agent on the port does no harm."""
    host = settings.bind_address.removeprefix("[").removesuffix("]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server(
        (host, settings.bind_port), family=family, dualstack_ipv6=host == "::"
    )


async def serve_forever(app: Any, listener: socket.socket, chance: random.Random) -> None:
    conditions, backoff = Conditions(), Backoff(chance)
    config = Config()
    config.errorlog = logging.Logger("http")
    config.errorlog.addHandler(_ToOurLog(conditions))
    config.include_server_header = False
    config.keep_alive_timeout = 15
    config.graceful_timeout = 0
    while True:
        # Hypercorn closes the descriptor that it is given.
        config.bind = [f"fd://{os.dup(listener.fileno())}"]
        try:
            await serve(app, config)
        except* Exception as group:
            conditions.report("server", "restarting the HTTP server", _cause(group), module="http")
        await backoff.wait()
