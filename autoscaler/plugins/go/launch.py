"""Starts a plugin's binary, connects to it, and reads its output for as long as it runs."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from urllib.parse import quote

import trio
from attrs import field, frozen

from autoscaler.config.origins import Binary
from autoscaler.plugins.go.channel import Channel
from autoscaler.plugins.go.output import Output
from autoscaler.sdk import Config, PluginError
from autoscaler.tasks.bugs import innermost
from autoscaler.tasks.child_processes import Child, child
from autoscaler.text.truncation import cut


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
    env = {**spec.env, **ENV, "PLUGIN_UNIX_SOCKET_DIR": sockets}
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
                channel = Channel(target_of(line))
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


ENV = {
    "NOMAD_AUTOSCALER_PLUGIN_MAGIC_COOKIE": (
        "e082fa04d587a6525d683666fa253d6afda00f20c122c54a80a3ed57fec99ff3"
    ),
    "PLUGIN_PROTOCOL_VERSIONS": "1",
    "PLUGIN_MIN_PORT": "10000",
    "PLUGIN_MAX_PORT": "25000",
}


def target_of(line: str) -> str:
    """The address, as gRPC writes it."""
    parts = line.strip().split("|")
    if len(parts) < 4:
        raise PluginError(f"its first line is no handshake: {cut(line, 200)!r}")
    core, version, network, address, protocol, certificate = [*parts, "", ""][:6]
    if (core, version) != ("1", "1"):
        raise PluginError(f"it speaks version {core[:9]}|{version[:9]} of the protocol, not 1|1")
    if protocol != "grpc":
        raise PluginError("it does not speak gRPC; rebuild it on nomad-autoscaler 0.3 or later")
    if certificate:
        raise PluginError("it asks for TLS, which the protocol does not use")
    if network == "unix" and address.startswith("/"):
        return f"unix:{quote(address)}"
    # Its config holds secrets, and goes there in the clear.
    if network == "tcp" and re.fullmatch(r"127\.0\.0\.1:[0-9]{1,5}", address):
        return f"ipv4:{address}"
    raise PluginError(f"it listens on {address[:200]!r}, which is neither a socket nor loopback")
