"""Child processes that cannot outlive the agent, and neither can their own children."""

import contextlib
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence

import trio
from attrs import frozen

from autoscaler.sdk import Refused

# It leads the child's process group and reads a pipe that only the agent holds open. However the
# agent ends, the pipe closes. Linux's parent-death signal would miss the child's children.
_GUARD = 'trap "" HUP INT TERM; read _; [ -z "$1" ] || rm -rf -- "$1"; kill -s KILL 0'
# They speak of the agent's own service, or of a way to connect that we do not offer.
_NOT_INHERITED = ("NOTIFY_SOCKET", "WATCHDOG_", "PLUGIN_CLIENT_CERT", "PLUGIN_MULTIPLEX_GRPC")
_REAPED_WITHIN = 1.0


@frozen
class Child:
    """A running child process, in a process group of its own."""

    process: trio.Process
    stdout: trio.abc.ReceiveStream
    stderr: trio.abc.ReceiveStream
    _guard: trio.Process

    def kill(self) -> None:
        _kill([self._guard, self.process])

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    async def ending(self) -> str:
        code = await self.process.wait()
        return f"exited with status {code}" if code >= 0 else f"was ended by signal {-code}"


@contextlib.asynccontextmanager
async def child(
    arguments: Sequence[str], env: Mapping[str, str], *, scratch: str = ""
) -> AsyncIterator[Child]:
    """Leaving the block kills its process group. `scratch` is removed if the agent dies first."""
    env = {key: value for key, value in env.items() if not key.startswith(_NOT_INHERITED)}
    pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
    started: list[trio.Process] = []
    try:
        try:
            guard = await trio.lowlevel.open_process(
                ["/bin/sh", "-c", _GUARD, "autoscaler-guard", scratch],
                env={"PATH": os.defpath},
                stdin=pipe,
                stdout=nothing,
                stderr=nothing,
                process_group=0,
            )
            started.append(guard)
            process = await trio.lowlevel.open_process(
                arguments, env=env, stdin=nothing, stdout=pipe, stderr=pipe, process_group=guard.pid
            )
            started.append(process)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise Refused(f"cannot run {arguments[0]}: {cause}") from None
        assert process.stdout
        assert process.stderr
        yield Child(process, process.stdout, process.stderr, guard)
    finally:
        await _end(started)


def _kill(processes: Sequence[trio.Process]) -> None:
    # Until the guard has been reaped, the group's number is ours.
    if processes and processes[0].poll() is None:
        with contextlib.suppress(OSError):
            os.killpg(processes[0].pid, signal.SIGKILL)
    for process in processes:
        process.kill()  # It may have left the group.


async def _end(processes: Sequence[trio.Process]) -> None:
    _kill(processes)
    with trio.CancelScope(relative_deadline=_REAPED_WITHIN, shield=True):
        for process in processes:
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                await stream.aclose()
        for process in processes:
            await process.wait()
        # As PID 1 of a container, we inherit the rest of the group.
        with contextlib.suppress(ChildProcessError):
            while processes:
                if os.waitpid(-processes[0].pid, os.WNOHANG)[0] == 0:  # noqa: ASYNC222 - WNOHANG
                    await trio.sleep(0.005)
