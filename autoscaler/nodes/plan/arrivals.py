"""What is likely to be submitted next, going by what has just been."""

import heapq

from autoscaler.nodes.placement.cluster import Cluster
from autoscaler.nodes.placement.work import Work

_HOW_MANY = 4
_RECENT = 3600.0


def expected(cluster: Cluster, now: float) -> list[Work]:
    """One allocation each of the task groups that were placed last. None in a quiet cluster."""
    placed = (each for on_node in cluster.snapshot.allocations.values() for each in on_node)
    born = {a.group: a.create_time for a in placed if a.create_time > (now - _RECENT) * 1e9}
    recent = {work.group: work for work in cluster.nodes_of if work.group in born}
    return [recent[key] for key in heapq.nlargest(_HOW_MANY, recent, key=born.__getitem__)]
