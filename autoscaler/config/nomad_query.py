"""The query language of `nomad-apm`."""

from attrs import frozen

from autoscaler.config.problems import suggest
from autoscaler.sdk import Config, PluginError

OPERATIONS = ("avg", "max", "min", "sum")
METRICS = ("cpu", "cpu-allocated", "memory", "memory-allocated")
POOL_KEYS = ("node_class", "datacenter", "node_pool")
_GROUP_QUERIES = [f"{operation}_{metric}" for operation in OPERATIONS for metric in METRICS]
_NODE_QUERIES = ["percentage-allocated_cpu", "percentage-allocated_memory"]
_LONG_FORM = "taskgroup_<op>_<metric>/<group>/<job>@<namespace>"


@frozen(kw_only=True)
class GroupQuery:
    operation: str
    metric: str
    namespace: str
    job: str
    group: str


@frozen
class NodeQuery:
    """Recognised, so that policies validate, though this version cannot run it."""


def parse_query(text: str, target: Config) -> GroupQuery | NodeQuery:
    """A short query is about the target, whose names are thus never squeezed into the text."""
    head, slash, rest = text.strip().partition("/")
    if not slash:
        if target.get("Job") and target.get("Group"):
            namespace = target.get("Namespace") or "default"
            return _group_query(head, namespace, target["Job"], target["Group"])
        if any(target.get(key) for key in POOL_KEYS):
            return _node_query(head)
        raise PluginError("a short query needs a target with Job and Group, or with a node pool")
    if head.startswith("node_") and rest:
        return _node_query(head.removeprefix("node_"))
    group, _, job_in_namespace = rest.partition("/")
    job, _, namespace = job_in_namespace.rpartition("@")
    if not (head.startswith("taskgroup_") and group and job and namespace):
        raise PluginError(f"a long query has the form {_LONG_FORM}")
    return _group_query(head.removeprefix("taskgroup_"), namespace, job, group)


def _group_query(name: str, namespace: str, job: str, group: str) -> GroupQuery:
    if name not in _GROUP_QUERIES:
        form = f"<{'|'.join(OPERATIONS)}>_<{'|'.join(METRICS)}>"
        raise PluginError(f"{name[:60]!r} is not of the form {form}{suggest(name, _GROUP_QUERIES)}")
    operation, _, metric = name.partition("_")
    return GroupQuery(operation=operation, metric=metric, namespace=namespace, job=job, group=group)


def _node_query(name: str) -> NodeQuery:
    if name not in _NODE_QUERIES:
        form = "percentage-allocated_<cpu|memory>"
        raise PluginError(f"{name[:60]!r} is not of the form {form}{suggest(name, _NODE_QUERIES)}")
    return NodeQuery()
