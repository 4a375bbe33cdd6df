"""Runs a program with arguments, and no shell. A cancel kills it and all that it started."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import trio
from attrs import field, frozen

from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.kit import Kit
from autoscaler.plugins.exec.settings import Settings
from autoscaler.sdk import Busy, PluginError
from autoscaler.tasks import fence
from autoscaler.tasks.child_processes import child
from autoscaler.tasks.limiter import Limiter

TRY_AGAIN = 75
"""EX_TEMPFAIL, by which a script says that it changed nothing."""
_MOST_OUTPUT = 4 << 20
_STDERR_KEPT = 4096
_PIPES_CLOSE_WITHIN = 1.0


@frozen
class Script:
    """An operator's program, with its arguments and its limit of processes."""

    command: str
    _args: Sequence[str] = field(repr=False)
    _env: Mapping[str, str] = field(repr=False)
    _reads: Limiter
    _max_processes: int

    @classmethod
    def find(cls, settings: Settings, kit: Kit) -> Self:
        """It blocks on the disk."""
        env = {**kit.env, **settings.env}
        if "\0" in settings.command or not (
            path := shutil.which(settings.command, path=env.get("PATH"))
        ):
            hint = "; its arguments go in the block's args" if " " in settings.command else ""
            raise BadSetting("command", f"names no executable file{hint}")
        command, most = str(Path(path).absolute()), settings.max_processes
        fresh = Limiter(most, f"processes for {command}", "; raise its max_processes")
        return cls(command, kit.args, env, kit.state.keep(fresh, "exec", command, kit.args), most)

    async def read(self, *arguments: str, about: str = "", **variables: str) -> str:
        """`about` tells which calls are the same, where the arguments do not."""
        self._reads.resize(self._max_processes)
        with await self._reads.acquire(about or " ".join(arguments)):
            output = await self._run(arguments, variables)
        try:
            return output.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise PluginError(f"{self.command} printed something that is not UTF-8") from None

    async def write(self, *arguments: str) -> None:
        fence.check()
        await self._run(arguments, {})

    async def _run(self, arguments: Sequence[str], variables: Mapping[str, str]) -> bytes:
        output, errors = bytearray(), bytearray()
        async with (
            child([self.command, *self._args, *arguments], {**self._env, **variables}) as started,
            trio.open_nursery() as nursery,
        ):

            async def keep_output() -> None:
                async for chunk in started.stdout:
                    output.extend(chunk)
                    if len(output) > _MOST_OUTPUT:
                        started.kill()
                        return

            async def keep_errors() -> None:
                async for chunk in started.stderr:
                    errors[:] = (errors + chunk)[-_STDERR_KEPT:]

            nursery.start_soon(keep_output)
            nursery.start_soon(keep_errors)
            ending = await started.ending()
            # What it left running would keep the pipes open.
            started.kill()
            nursery.cancel_scope.relative_deadline = _PIPES_CLOSE_WITHIN
        if len(output) > _MOST_OUTPUT:
            raise PluginError(f"{self.command} printed more than {_MOST_OUTPUT >> 20} MiB")
        if code := started.process.returncode:
            _, newline, last = errors.decode(errors="replace").strip().rpartition("\n")
            if len(errors) == _STDERR_KEPT and not newline:
                last = f"... {last.partition(' ')[2]}"  # It may begin with half of a secret.
            failure = Busy if code == TRY_AGAIN else PluginError
            raise failure(f"{self.command} {ending}: {last}".removesuffix(": "))
        return bytes(output)
