"""Gives a real Prometheus days of tasks' history, in the series that Nomad exports."""

import functools
import time

from tests.e2e.tsdb_block import write_block

DAY, MB = 86_400, 2**20


def allocation(task, *, reserves, since=8 * DAY, until=0, every=60, now=None, labels=None, **use):
    """The series of one allocation of a TaskKey, from `since` to `until` seconds before now.

    `reserves` is its MHz and MB. `use` has `cpu` in MHz, and in MB `memory` (its RSS), `usage` or
    `mapped_file`: each a number, or a function of the Unix time. A label of None is left out.
    """
    own = dict(zip(("namespace", "exported_job", "task_group", "task"), task, strict=True))
    given = {**own, "job": "nomad", "alloc_id": "past", **(labels or {})}
    kept = {name: value for name, value in given.items() if value}
    names = {"cpu": "cpu_total_ticks", "memory": "memory_rss"}
    values = {names.get(name, f"memory_{name}"): value for name, value in use.items()}
    values |= {"cpu_allocated": reserves[0], "memory_allocated": reserves[1]}
    now = int(now or time.time())
    return [
        (
            {"__name__": f"nomad_client_allocs_{name}", **kept},
            range(now - since, now - until, every),
            _scaled(value, MB if name.startswith("memory") else 1),
        )
        for name, value in values.items()
    ]


def backfill(directory, series):
    """Call it once, before `servers.Prometheus(directory, ...)`, with all allocations' series."""
    write_block(directory / "tsdb", series)


def metrics_port(nomad, node):
    """Give it to `servers.Prometheus` as the port to scrape, for a client's live series."""
    return int(nomad.call("GET", f"/v1/node/{node}")["HTTPAddr"].rpartition(":")[2])


@functools.cache
def _scaled(value, unit):
    """The same function for the same arguments, so that equal series are stored once."""
    return lambda moment: (value(moment) if callable(value) else value) * unit
