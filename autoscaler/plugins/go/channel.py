"""grpcio's calls as trio's: cancelling the task cancels the call."""

import contextlib
import math
import os
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from autoscaler.plugins.go.messages import MESSAGES, METHODS
from autoscaler.sdk import PluginError, Refused
from autoscaler.text.truncation import cut

# Read as grpcio loads. It would write to our log around each child that we start, and in its own
# format.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", 64 << 20),
)
# The caller's deadline comes first, so that a timeout is reported as every other is.
_MARGIN = 1.0
_GONE = "the plugin has ended, or does not listen"


class Aborted(PluginError):
    """How a plugin says that it chose to do nothing."""


class Channel:
    """A gRPC connection to one plugin process."""

    def __init__(self, target: str) -> None:
        self._channel = grpc.insecure_channel(target, _OPTIONS)

    def close(self) -> None:
        self._channel.close()

    async def call(self, method: str, **fields: object) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        left = trio.current_effective_deadline() - trio.current_time()
        stub, request = self._stub(self._channel.unary_unary, method, fields)
        done, token = trio.Event(), trio.lowlevel.current_trio_token()

        def wake(_: object) -> None:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        future = stub.future(request, timeout=left + _MARGIN if left < math.inf else None)
        try:
            future.add_done_callback(wake)
            await done.wait()
        finally:
            future.cancel()
        try:
            return future.result()
        except grpc.FutureCancelledError:
            raise PluginError(_GONE) from None
        except grpc.RpcError as error:
            raise _failure(error.code(), cut(error.details() or "", 2000)) from None

    async def follow_prints(self, take: Callable[[int, bytes], Awaitable[None]]) -> None:
        """A plugin whose prints are not read soon stops. Old ones have no such stream."""
        stub, request = self._stub(self._channel.unary_stream, "StreamStdio", {})
        stream = stub(request)

        def read() -> None:
            with contextlib.suppress(grpc.RpcError, trio.RunFinishedError, trio.Cancelled):
                for printed in stream:
                    trio.from_thread.run(take, printed.channel, printed.data)

        try:
            limiter = trio.CapacityLimiter(1)
            await trio.to_thread.run_sync(read, abandon_on_cancel=True, limiter=limiter)
        finally:
            stream.cancel()

    def _stub(self, make: Any, method: str, fields: dict[str, object]) -> tuple[Any, Any]:
        path, request, reply = METHODS[method]
        stub = make(path, MESSAGES[request].SerializeToString, MESSAGES[reply].FromString)
        try:
            return stub, MESSAGES[request](**fields)
        except ValueError as error:
            # Such as a config value that is not valid Unicode.
            raise Refused(f"the plugin protocol cannot carry it: {type(error).__name__}") from None


def _failure(code: grpc.StatusCode, details: str) -> PluginError:
    if code is grpc.StatusCode.ABORTED:
        return Aborted(details)
    if code is grpc.StatusCode.UNKNOWN:
        return PluginError(details)
    # Which of these a crash gives depends on whether we close the channel first.
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return PluginError(f"{_GONE} ({details})")
    return PluginError(f"the call to the plugin ended with {code.name}: {details}")
