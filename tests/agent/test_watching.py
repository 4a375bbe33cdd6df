"""The watch on the policy directory."""

import pytest
import trio

from autoscaler.config import files
from tests.support.world import file_policy

WATCH = "policy { watch = true }"


@pytest.fixture
def job(world):
    world.metrics["load"] = 9
    return world.nomad.register("web")


def in_place(world, text):
    world.policy_file("web", text)


def by_rename(world, text):
    (world.policies / "web.new").write_text(text)
    (world.policies / "web.new").rename(world.policies / "web.hcl")


def by_symlink_swap(world, text):
    """As Kubernetes and consul-template do it."""
    version = world.policies / f"..{len(list(world.policies.iterdir()))}"
    version.mkdir()
    (version / "web.hcl").write_text(text)
    (world.policies / "..next").symlink_to(version.name)
    (world.policies / "..next").rename(world.policies / "..data")
    if not (world.policies / "web.hcl").exists():
        (world.policies / "web.hcl").symlink_to("..data/web.hcl")


def by_swapping_the_directory(world, text):
    version = world.directory / f"v{len(list(world.directory.iterdir()))}"
    version.mkdir()
    (version / "web.hcl").write_text(text)
    if not world.policies.is_symlink():
        world.policies.rmdir()
    (world.directory / "next").symlink_to(version)
    (world.directory / "next").rename(world.policies)


@pytest.mark.parametrize("write", [in_place, by_rename, by_symlink_swap, by_swapping_the_directory])
async def test_a_change_applies_without_a_reload(world, job, write):
    write(world, file_policy("web", high=2))
    await world.start(WATCH)
    await trio.sleep(20)
    write(world, file_policy("web", high=12))
    await trio.sleep(15)
    assert (world.nomad.counts(job), world.emitted("reload.done")) == ([2, 9], [])
    assert len(world.logged("files have changed")) == 1


async def test_it_is_off_by_default(world, job):
    await world.start()
    world.policy_file("web", file_policy("web"))
    await trio.sleep(60)
    assert job.desired == 1


async def test_files_come_break_and_go_and_the_agents_config_is_left_alone(world, job):
    await world.start(WATCH)
    world.configure("half an edit {")
    world.policy_file("web", file_policy("web"))
    await trio.sleep(15)
    assert job.desired == 9

    world.policy_file("web", "scaling {")
    await trio.sleep(5)
    assert (world.metric("policy.total_num"), world.metric("agent.reload.last_ok")) == (1, 0)
    (world.policies / "web.hcl").unlink()
    await trio.sleep(5)
    assert (world.metric("policy.total_num"), world.metric("agent.reload.last_ok")) == (0, 1)


async def test_a_file_that_is_away_for_a_moment_stops_no_policy(world, job):
    world.policy_file("web", file_policy("web"))
    await world.start(WATCH)
    await trio.sleep(10.5)
    (world.policies / "web.hcl").rename(world.policies / "web.bak")
    await trio.sleep(0.9)
    world.policy_file("web", file_policy("web", high=15))
    await trio.sleep(5)
    assert (len(world.logged("policy updated")), world.emitted("policy.stopped")) == (1, [])


async def test_only_the_files_that_have_changed_are_parsed_again(world, job, monkeypatch):
    for name in ("api", "web"):
        world.policy_file(name, file_policy(name, high=2))
    await world.start(WATCH)
    read, parse = [], files.parse_document
    monkeypatch.setattr(
        files, "parse_document", lambda data, path: read.append(path) or parse(data, path)
    )
    for name in ("web", "api"):
        world.policy_file(name, file_policy(name, high=12))
        await trio.sleep(15)
    assert read == [str(world.policies / name) for name in ("web.hcl", "api.hcl")]
    assert (job.desired, world.metric("policy.total_num")) == (9, 2)
