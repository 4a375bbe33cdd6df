"""Each how-to page's files are valid, and do what the page says."""

import shlex

import pytest

from autoscaler.cli import main
from tests.support.manual import DOCS, blocks, save_files


@pytest.mark.parametrize("page", sorted(DOCS.glob("how-to/*.md")), ids=lambda page: page.stem)
@pytest.mark.slow
def test_its_commands_succeed(page, tmp_path, monkeypatch, capsys):
    save_files(page, tmp_path)
    monkeypatch.chdir(tmp_path)
    (commands,) = blocks(page, "sh")
    validate, simulate = (shlex.split(line)[1:] for line in commands.splitlines())
    assert (validate[0], simulate[0]) == ("validate", "simulate")

    assert main.run("autoscaler", validate, None) == 0
    assert "warning:" not in "".join(capsys.readouterr())
    assert "\nexpect " in (tmp_path / simulate[1]).read_text()
    assert main.run("autoscaler", simulate, None) == 0, capsys.readouterr().out
