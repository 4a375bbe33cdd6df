"""Finds the drivers that are not built in: binaries in `plugin_dir`, and installed packages.

It reads the disk and imports other people's code, so it blocks.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import frozen

from autoscaler.config.agent import PLUGIN_KINDS
from autoscaler.config.layers import MergedConfig
from autoscaler.config.problems import Problems, suggest
from autoscaler.drivers.descriptors import Drivers
from autoscaler.sdk import PluginError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_ROLES = {"apm": ("sources",), "strategy": ("strategies",), "target": ("targets", "clouds")}


@frozen
class Binary:
    """A plugin binary in `plugin_dir`."""

    path: str
    stamp: tuple[int, ...] = ()
    """It changes when the file is replaced."""


@frozen(kw_only=True)
class Installed:
    """A plugin that an installed Python package provides."""

    factory: Any
    """It takes the block's config, and returns the plugin."""
    is_cloud: bool

    def keys(self, name: str) -> Sequence[str] | None:
        """KEYS, POLICY_KEYS or GROUP_KEYS, if the plugin declares them."""
        found = getattr(self.factory, name, None)
        return tuple(map(str, found)) if isinstance(found, tuple | list) else None

    def policy_keys(self) -> Sequence[str] | None:
        known, naming = self.keys("POLICY_KEYS"), self.keys("GROUP_KEYS")
        return known if naming is None else tuple(dict.fromkeys((*naming, *(known or ()))))


Origins = Mapping[tuple[str, str], Binary | Installed]
"""By the kind and name of the block. A built-in plugin has no entry."""


def find(
    merged: MergedConfig, built_in: Drivers, problems: Problems, *, offline: bool = False
) -> Origins:
    """`offline`, a driver that is not here is taken for a binary that the agent will have."""
    found: dict[tuple[str, str], Binary | Installed] = {}
    for kind in PLUGIN_KINDS:
        for name, plugin in merged.config.plugins(kind).items():
            path = Path(merged.config.plugin_dir, plugin.driver)
            place, title = merged.place(kind, name, "driver"), f'{kind} "{name}"'
            binary = binary_at(path)
            if plugin.driver not in built_in.of(kind):
                try:
                    found[kind, name] = binary or _installed(kind, plugin.driver, path, built_in)
                except PluginError as error:
                    (problems.warn if offline else problems.error)(place, f"{title}: {error}")
                    found[kind, name] = Binary(str(path))
            elif binary and plugin.driver == "nomad-apm":
                # Its short queries and the node filter reach it in ways the protocol lacks.
                problems.warn(merged.place("plugin_dir"), f"{path} is not run: {title} is built in")
            elif binary:
                message = f"{title} runs {path}, and not the built-in driver of that name"
                problems.warn(place, message)
                found[kind, name] = binary
    return found


def binary_at(path: Path) -> Binary | None:
    try:
        if not (path.is_file() and os.access(path, os.X_OK)):
            return None
        facts = path.stat()
    except (OSError, ValueError):
        return None
    return Binary(str(path.absolute()), (facts.st_ino, facts.st_size, facts.st_mtime_ns))


def entry_points(kind: str) -> Iterator["EntryPoint"]:
    # Imported here because few configs need it.
    from importlib import invalidate_caches, metadata

    invalidate_caches()  # A reload finds a package that was installed after the start.
    for role in _ROLES[kind]:
        yield from metadata.entry_points(group=f"autoscaler.{role}")


def package_of(entry: "EntryPoint") -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module


def load(entry: "EntryPoint") -> Installed:
    try:
        return Installed(factory=entry.load(), is_cloud=entry.group.endswith(".clouds"))
    except BaseException as error:
        cause = f"{type(error).__name__}: {error}"
        raise PluginError(f"cannot import {entry.value} of {package_of(entry)}: {cause}") from None


def _installed(kind: str, driver: str, path: Path, built_in: Drivers) -> Installed:
    offered = list(entry_points(kind))
    match [entry for entry in offered if entry.name == driver]:
        case [entry]:
            return load(entry)
        case []:
            hint = suggest(driver, [*built_in.of(kind), *(each.name for each in offered)])
            there = os.path.lexists(path)
            lack = f"{path} is not executable" if there else f"there is no executable {path}"
            raise PluginError(f'{lack}, and driver "{driver}" is not built in or installed{hint}')
        case several:
            packages = " and ".join(sorted(map(package_of, several)))
            raise PluginError(f'driver "{driver}" is provided by both {packages}')
