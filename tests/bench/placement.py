"""Compares the placement model with Nomad's scheduler, on a real server with stand-in nodes.

In each mix, one or two nodes at a time are judged by the model, and then drained whatever it said.
"""

import argparse
import contextlib
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from autoscaler.nodes.placement.cluster import Cluster, ClusterSnapshot, by_node
from autoscaler.nodes.placement.layout import Layout
from autoscaler.nomad.api import structure
from autoscaler.nomad.jobspec_api import JobSpec
from autoscaler.nomad.node_api import Node
from autoscaler.nomad.placement_api import PlacedAllocation
from tests.bench.mixes import Mix
from tests.bench.stand_ins import SERVER_SETTINGS, StandIns
from tests.e2e.processes import eventually
from tests.e2e.servers import Nomad

_AT_ONCE = 25
_ROUNDS = 3
_LIVE = 'ClientStatus != "complete"'


class Trial(NamedTuple):
    seed: int
    nodes: tuple[str, ...]
    objection: str
    """The model's."""
    blocked: tuple[str, ...]
    """The jobs that Nomad then found no place for."""

    @property
    def verdict(self):
        if self.blocked:
            return "rightly kept" if self.objection else "WRONGLY LET GO"
        if "its spread" in self.objection:
            return "kept for a spread, which never blocks"
        return "kept needlessly" if self.objection else "rightly let go"


def compare(seeds, directory):
    with contextlib.closing(Nomad(directory)) as nomad:
        nomad.start_server(server=SERVER_SETTINGS)
        with contextlib.closing(StandIns(nomad)) as stand_ins:
            mixes = [Mix(seed) for seed in seeds]
            _set_up(nomad, stand_ins, mixes)
            for _ in range(_ROUNDS):
                _cut_down(nomad, stand_ins, mixes)
                judged = [(mix, *_judge(nomad, mix)) for mix in mixes]
                judged = [each for each in judged if each[1]]
                for node in (node for _, nodes, _ in judged for node in nodes):
                    nomad.call("PUT", f"/v1/node/{node.id}/drain", {"DrainSpec": {"Deadline": -1}})
                _settle(nomad, stand_ins)
                short = _short(nomad)
                for mix, nodes, objection in judged:
                    blocked = tuple(job["ID"] for job in mix.jobs if job["ID"] in short)
                    yield Trial(mix.seed, tuple(node.name for node in nodes), objection, blocked)


def _set_up(nomad, stand_ins, mixes):
    for mix in mixes:
        nomad.call("PUT", "/v1/node/pools", {"Name": mix.name})
        for node in mix.nodes:
            stand_ins.add(node)
        if any("CSINodePlugins" in node for node in mix.nodes):
            for volume in mix.volumes:
                nomad.call("PUT", f"/v1/volume/csi/{volume['ID']}", {"Volumes": [volume]})
        for job in mix.jobs:
            nomad.call("PUT", "/v1/jobs", {"Job": job})
    _settle(nomad, stand_ins)


def _cut_down(nomad, stand_ins, mixes):
    """A round begins with nothing blocked, so each job keeps only what has found a place."""
    jobs = {job["ID"]: job for mix in mixes for job in mix.jobs}
    while short := _short(nomad):
        for name, placed in short.items():
            for group in jobs[name]["TaskGroups"]:
                group["Count"] = placed[group["Name"]]
            nomad.call("PUT", "/v1/jobs", {"Job": jobs[name]})
        _settle(nomad, stand_ins)


def _short(nomad):
    """The services that lack allocations, and how many each of their groups has."""
    placed = {}
    for each in nomad.call("GET", "/v1/allocations", filter=_LIVE, task_states="false"):
        placed.setdefault(each["JobID"], Counter())[each["TaskGroup"]] += 1
    services = nomad.call("GET", "/v1/jobs/statuses", filter='Type == "service"')
    found = {job["ID"]: placed.get(job["ID"], Counter()) for job in services}
    return {
        j["ID"]: found[j["ID"]] for j in services if found[j["ID"]].total() < j["GroupCountSum"]
    }


def _settle(nomad, stand_ins):
    indexes = []

    def is_quiet():
        busy = (
            stand_ins.catch_up()
            or nomad.call("GET", "/v1/nodes", filter="DrainStrategy is not nil")
            or nomad.call("GET", "/v1/evaluations", status="pending")
        )
        # Nomad wakes blocked evaluations a moment after room is freed.
        indexes.append(
            None if busy else nomad.http.get("/v1/evaluations?per_page=1").headers["X-Nomad-Index"]
        )
        return not busy and indexes[-4:] == indexes[-1:] * 4

    eventually(is_quiet, timeout=120, every=0.3)


def _judge(nomad, mix):
    """The nodes to drain next, and why the model would not."""
    nodes = [structure(nomad.call("GET", f"/v1/node/{n['ID']}"), Node, "node") for n in mix.nodes]
    jobs = [structure(nomad.call("GET", f"/v1/job/{j['ID']}"), JobSpec, "job") for j in mix.jobs]
    ours = f'JobID matches "^{mix.name}-" and {_LIVE}'
    placed = nomad.call("GET", "/v1/allocations", filter=ours, resources="true")
    snapshot = ClusterSnapshot(
        nodes=nodes,
        allocations=by_node(structure(placed, list[PlacedAllocation], "list")),
        jobs={job.key: job for job in jobs},
    )
    layout = Layout(cluster := Cluster(snapshot))
    working = [index for index, node in enumerate(nodes) if node.usable and cluster.work[index]]
    # Mostly the least busy, as a scale-in would take them.
    working.sort(key=lambda index: len(cluster.work[index]) + 4 * mix.chance.random())
    chosen = working[: mix.chance.choice((1, 1, 1, 2))]
    trial, others = layout.copy(), layout.open & ~sum(1 << index for index in chosen)
    whys = [trial.remove(index, others, with_batch=False) for index in chosen]
    objection = next(filter(None, whys), "")
    if not objection and not layout.may_drain_together(chosen):
        objection = "their work is not sure of a place if they drain together"
    return [nodes[index] for index in chosen], objection


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mixes", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="list each disagreement")
    given = parser.parse_args()
    seeds, verdicts = range(given.seed, given.seed + given.mixes), Counter()
    for start in range(0, len(seeds), _AT_ONCE):
        with tempfile.TemporaryDirectory() as directory:
            for trial in compare(seeds[start : start + _AT_ONCE], Path(directory)):
                verdicts[trial.verdict] += 1
                if trial.verdict.isupper() or (given.verbose and "rightly" not in trial.verdict):
                    print(trial.verdict, *trial)
    for verdict, count in verdicts.most_common():
        print(f"{count:6} {verdict}")
    return int(any(verdict.isupper() for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
