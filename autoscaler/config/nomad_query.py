"""The query language of `nomad-apm`."""

from urllib.parse import unquote_plus

from attrs import frozen

from autoscaler.config.node_groups import NODE_FILTER_KEYS, SHAPE_KEYS, NodeFilter, Shape
from autoscaler.config.problems import suggest
from autoscaler.sdk import Config, PluginError

OPERATIONS = ("avg", "max", "min", "sum")
METRICS = ("cpu", "cpu-allocated", "memory", "memory-allocated")
DEMAND_QUERIES = ("nodes_needed", "blocked_allocations", "blocked_cpu", "blocked_memory")
_GROUP_QUERIES = [f"{operation}_{metric}" for operation in OPERATIONS for metric in METRICS]
_NODE_QUERIES = ("percentage-allocated_cpu", "percentage-allocated_memory", *DEMAND_QUERIES)
_LONG_FORMS = (
    "taskgroup_<op>_<metric>[:<task>]/<group>/<job>@<namespace> or node_<query>/<key>=<value>"
)


@frozen(kw_only=True)
class GroupQuery:
    """A question about the CPU or memory that a task group uses."""

    operation: str
    metric: str
    namespace: str
    job: str
    group: str
    task: str = ""
    """Empty for all of them."""

    @property
    def is_about_cpu(self) -> bool:
        return self.metric.startswith("cpu")


@frozen(kw_only=True)
class NodeQuery:
    """A question about the nodes that a node filter matches, or the work that waits for them."""

    name: str
    node_filter: NodeFilter
    shape: Shape


def parse_query(text: str, target: Config) -> GroupQuery | NodeQuery:
    """A short query is about the target, whose names are thus never squeezed into the text."""
    head, slash, rest = text.strip().partition("/")
    if not slash:
        has_filter = any(target.get(key) for key in NODE_FILTER_KEYS)
        if target.get("Job") and target.get("Group") and not (has_filter and head in _NODE_QUERIES):
            namespace = target.get("Namespace") or "default"
            return _group_query(head, namespace, target["Job"], target["Group"])
        if has_filter:
            return _node_query(head, target)
        raise PluginError("a short query needs a target with Job and Group, or with a node filter")
    if (head.startswith("node_") or head in DEMAND_QUERIES) and rest:
        keys = _filter_keys(rest)
        shape = {} if set(SHAPE_KEYS) & set(keys) else target
        return _node_query(head.removeprefix("node_"), keys | _only(shape, SHAPE_KEYS))
    group, _, job_in_namespace = rest.partition("/")
    job, _, namespace = job_in_namespace.rpartition("@")
    if not (head.startswith("taskgroup_") and group and job and namespace):
        raise PluginError(f"a long query has the form {_LONG_FORMS}")
    return _group_query(head.removeprefix("taskgroup_"), namespace, job, group)


def query_if_valid(text: str, target: Config) -> GroupQuery | NodeQuery | None:
    """For a lint, which leaves it to the reading of the check to say what is wrong."""
    try:
        return parse_query(text, target)
    except PluginError:
        return None


def _group_query(head: str, namespace: str, job: str, group: str) -> GroupQuery:
    # Nomad allows no slash in a task's name, so this takes any task and changes no other query.
    name, colon, task = head.partition(":")
    if colon and not task:
        raise PluginError("the name of a task must follow the colon")
    if name not in _GROUP_QUERIES:
        form = f"<{'|'.join(OPERATIONS)}>_<{'|'.join(METRICS)}>[:<task>]"
        raise PluginError(f"{name[:60]!r} is not of the form {form}{suggest(name, _GROUP_QUERIES)}")
    operation, _, metric = name.partition("_")
    return GroupQuery(
        operation=operation, metric=metric, namespace=namespace, job=job, group=group, task=task
    )


def _node_query(name: str, keys: Config) -> NodeQuery:
    if name not in _NODE_QUERIES:
        listed = ", ".join(_NODE_QUERIES)
        raise PluginError(f"{name[:60]!r} is none of {listed}{suggest(name, _NODE_QUERIES)}")
    return NodeQuery(name=name, node_filter=NodeFilter.parse(keys), shape=Shape.parse(keys))


def _filter_keys(text: str) -> dict[str, str]:
    first, slash, _ = text.partition("/")
    if slash and first.partition("=")[0] not in NODE_FILTER_KEYS:
        # The older form, <class>/<anything>.
        return {"node_class": first}
    keys: dict[str, str] = {}
    for pair in text.split(","):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals or key not in NODE_FILTER_KEYS + SHAPE_KEYS:
            form = f"<{'|'.join(NODE_FILTER_KEYS)}>=<value>"
            raise PluginError(
                f"{pair[:60]!r} is not of the form {form}{suggest(key, NODE_FILTER_KEYS)}"
            )
        if key in keys:
            raise PluginError(f"{key} is given twice")
        keys[key] = unquote_plus(value)
    return keys


def _only(config: Config, keys: tuple[str, ...]) -> dict[str, str]:
    return {key: config[key] for key in keys if key in config}
