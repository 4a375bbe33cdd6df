"""Starts a plugin's binary, connects to it, and reads its output for as long as it runs."""

import contextlib
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping

import trio
from attrs import field, frozen

from autoscaler.config.origins import Binary
from autoscaler.plugins.go import handshake
from autoscaler.plugins.go.channel import Channel
from autoscaler.plugins.go.output import Output
from autoscaler.sdk import Config, PluginError
from autoscaler.tasks.bugs import innermost
from autoscaler.tasks.child_processes import Child, child


@frozen(kw_only=True)
class Spec:
    """A plugin block. A reload keeps the process for as long as this stays equal."""

    kind: str
    name: str
    driver: str
    binary: Binary
    args: tuple[str, ...] = field(repr=False)
    config: Config = field(repr=False)
    env: Mapping[str, str] = field(repr=False)


START_WITHIN = 60.0
_SHUT_DOWN_WITHIN = 0.5
_LAST_WORDS_WITHIN = 0.25
_LONGEST_HANDSHAKE = 4096
# A socket's path has room for about 100 bytes, and a Nomad task's TMPDIR can be longer.
_LONGEST_TMPDIR = 50


@frozen
class Launched:
    """A plugin process that has sent its handshake, and the connection to it."""

    child: Child
    channel: Channel


@contextlib.asynccontextmanager
async def launched(spec: Spec) -> AsyncIterator[Launched]:
    """If the process exits, the block is cancelled and PluginError says how it did."""
    long = len(tempfile.gettempdir()) > _LONGEST_TMPDIR
    sockets = tempfile.mkdtemp(prefix="autoscaler-", dir="/tmp" if long else None)
    env = {**spec.env, **handshake.ENV, "PLUGIN_UNIX_SOCKET_DIR": sockets}
    output, failure = Output(spec.name), None
    try:
        async with (
            child([spec.binary.path, *spec.args], env, scratch=sockets) as started,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(_watch, started, output, name="stderr")
            try:
                line, rest = await _first_line(started)
                nursery.start_soon(output.follow, started.stdout, rest, name="stdout")
                channel = Channel(handshake.target_of(line))
                try:
                    nursery.start_soon(channel.follow_prints, output.take, name="prints")
                    yield Launched(started, channel)
                except trio.Cancelled:
                    await _shut_down(started, channel)
                    raise
                finally:
                    channel.close()
            except PluginError as error:
                failure = error
                # If it is dying, its exit says more.
                await trio.sleep(2 * _LAST_WORDS_WITHIN)
                raise
            nursery.cancel_scope.cancel()
    except* PluginError as errors:
        cause = innermost(errors)
        both = failure and failure is not cause and not output.last_words
        raise PluginError(f"{cause} ({failure})" if both else str(cause)) from None
    finally:
        shutil.rmtree(sockets, ignore_errors=True)


async def _watch(started: Child, output: Output) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(output.follow, started.stderr)
        ending = await started.ending()
        # A child of its own may keep the pipe open.
        nursery.cancel_scope.relative_deadline = _LAST_WORDS_WITHIN
    raise PluginError(f"it {ending}: {output.last_words}".removesuffix(": "))


async def _first_line(started: Child) -> tuple[str, bytes]:
    text = b""
    with trio.move_on_after(START_WITHIN):
        while b"\n" not in text and len(text) < _LONGEST_HANDSHAKE:
            if not (chunk := await started.stdout.receive_some(_LONGEST_HANDSHAKE)):
                break
            text += chunk
        line, _, rest = text.partition(b"\n")
        return line.decode(errors="replace"), rest
    raise PluginError(f"it printed no handshake in {START_WITHIN:g}s")


async def _shut_down(started: Child, channel: Channel) -> None:
    """Lets its deferred calls run. It is killed afterwards in any case."""
    with trio.CancelScope(relative_deadline=_SHUT_DOWN_WITHIN, shield=True):
        if not started.has_ended():
            with contextlib.suppress(PluginError):
                await channel.call("Shutdown")
            await started.ending()
