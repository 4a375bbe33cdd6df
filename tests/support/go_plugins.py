"""Builds the Go plugins of tests/plugins/go/plugin, and steers them."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

SOURCE = Path(__file__).parents[1] / "plugins/go/plugin"


@functools.cache
def _built(directory):
    go = shutil.which("go") or pytest.skip("go is not on PATH, so no Go plugin can be built")
    # `make test` has downloaded the modules.
    env = os.environ | {"GOPROXY": "off", "GOTOOLCHAIN": "local", "GOFLAGS": "-buildvcs=false"}
    subprocess.run([go, "build", "-o", directory / "plugin"], cwd=SOURCE, env=env, check=True)
    return directory / "plugin"


def plugin_dir(directory, tmp_path_factory):
    binary = _built(tmp_path_factory.getbasetemp())
    directory.mkdir()
    for kind in ("apm", "strategy", "target"):
        (directory / f"test-{kind}").hardlink_to(binary)
    return directory


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Controls:
    """The directory from which a plugin takes its orders, and where it lists its calls."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        (directory / "calls").touch()

    def set(self, **files):
        for name, text in files.items():
            (self.directory / "next").write_text(str(text))
            (self.directory / "next").rename(self.directory / name)

    def count(self, name):
        path = self.directory / name
        return int(path.read_text()) if path.exists() else 0

    def calls(self, method):
        lines = (self.directory / "calls").read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if call["method"] == method]

    def requests(self, method):
        return [call["request"] for call in self.calls(method)]

    def pids(self):
        return [call["pid"] for call in self.calls("start")]
