import pytest

from tests.support import go_plugins
from tests.support.go_plugins import Controls, is_alive


@pytest.fixture
def plugin_dir(tmp_path, tmp_path_factory):
    return go_plugins.plugin_dir(tmp_path / "plugins", tmp_path_factory)


@pytest.fixture
def controls(tmp_path):
    controls = Controls(tmp_path / "controls")
    yield controls
    assert not any(map(is_alive, controls.pids()))
