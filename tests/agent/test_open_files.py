"""The agent makes room for its connections."""

import resource

import pytest

from autoscaler.agent.process import allow_more_open_files

NONE = resource.RLIM_INFINITY


@pytest.mark.parametrize(
    ("soft", "hard", "raised_to"),
    [(1024, 4096, 4096), (1024, NONE, 65_536), (100_000, 200_000, None), (NONE, NONE, None)],
)
def test_the_limit_on_open_files_is_raised_and_never_lowered(monkeypatch, soft, hard, raised_to):
    asked = []
    monkeypatch.setattr(resource, "getrlimit", lambda _: (soft, hard))
    monkeypatch.setattr(resource, "setrlimit", lambda _, limits: asked.append(limits))
    allow_more_open_files()
    assert asked == ([(raised_to, hard)] if raised_to else [])
