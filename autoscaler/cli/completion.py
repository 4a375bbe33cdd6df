"""Shell completion by `complete -C`, so that a set-up made for nomad-autoscaler still works."""

import importlib
import shlex
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

_ZSH_PRELUDE = "autoload -U +X bashcompinit && bashcompinit"


def complete(line: str, commands: Iterable[str]) -> list[str]:
    """The candidates for the last word of the line."""
    _program, *words = (line + "_").split()
    typed = words.pop()[:-1] if words else ""
    if not words:
        candidates = list(commands)
    elif typed.startswith("-") and words[0] in commands and words[0] != "version":
        from autoscaler.cli.options import flags_of

        command = importlib.import_module(f"autoscaler.cli.{words[0]}").command
        candidates = [f"-{name}" for name, flag in flags_of(command).items() if not flag.hidden]
    else:
        candidates = []
    return [candidate for candidate in candidates if candidate.startswith(typed)]


def set_up(program: str, *, install: bool) -> int:
    path = Path(shutil.which(sys.argv[0]) or sys.argv[0]).absolute()
    line = f"complete -o default -C {shlex.quote(shlex.quote(str(path)))} {shlex.quote(program)}"
    changed = False
    for profile in (Path.home() / ".bashrc", Path.home() / ".zshrc"):
        try:
            if profile.exists() and _edit(profile, line, install=install):
                print(f"Updated {profile}")
                changed = True
        except OSError as error:
            print(f"error: cannot update {profile}: {error.strerror}", file=sys.stderr)
            return 1
    if not changed:
        state = "is already installed, or there is no such file" if install else "is not installed"
        print(f"error: in ~/.bashrc and ~/.zshrc, completion {state}", file=sys.stderr)
    return 0 if changed else 1


def _edit(profile: Path, line: str, *, install: bool) -> bool:
    lines = profile.read_bytes().splitlines(keepends=True)
    others = [each for each in lines if each.strip() != line.encode()]
    if install == (others != lines):
        return False
    if install:
        prelude = f"{_ZSH_PRELUDE}\n" if profile.name == ".zshrc" else ""
        with profile.open("a") as file:
            file.write(f"\n{prelude}{line}\n")
    else:
        profile.write_bytes(b"".join(others))
    return True
