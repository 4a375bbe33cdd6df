"""The agent's configuration. These classes are the schema of its files and flags alike."""

import enum
from collections.abc import Mapping
from typing import Any

from attrs import Factory, field, frozen

from autoscaler.decide.policy import SIZING_TYPES, Timeouts
from autoscaler.decide.schedule import Schedule
from autoscaler.net.tls import Tls

PLUGIN_KINDS = ("apm", "strategy", "target")
UNUSED = "Has no effect."
ANY = "*"


class KeyType(enum.Enum):
    """How a key is written. The value stands for it in `-help`."""

    TEXT = "TEXT"
    FLAG = "BOOL"
    INTEGER = "NUMBER"
    PORT = "PORT"
    DURATION = "DURATION"
    LIST = "TEXT (repeats)"
    COUNTS = "NAME:NUMBER,..."


def key(kind: KeyType, default: object, help: str, *, env: str = "", always: bool = False) -> Any:
    """`always` lets a later 0 or false override an earlier value."""
    metadata = {"kind": kind, "help": help, "env": env, "always": always}
    return field(default=default, metadata=metadata)


def text(help: str, default: str = "", *, env: str = "") -> Any:
    return key(KeyType.TEXT, default, help, env=env)


def flag(help: str, *, env: str = "") -> Any:
    return key(KeyType.FLAG, False, help, env=env)


def duration(help: str, default: float = 0.0) -> Any:
    return key(KeyType.DURATION, default, help)


def unused(kind: KeyType = KeyType.TEXT) -> Any:
    """Accepted so that existing configs load."""
    return key(kind, {KeyType.TEXT: "", KeyType.LIST: ()}.get(kind, 0), UNUSED)


@frozen(kw_only=True, repr=False)
class HttpSettings:
    """The `http` block."""

    bind_address: str = text("Address of the health and metrics routes.", "127.0.0.1")
    bind_port: int = key(KeyType.PORT, 8080, "Port of the health and metrics routes.")
    api_token: str = text("Token for the status routes. Without one they serve only loopback.")
    advertise_address: str = text("The URL at which the other agents reach this one.")


@frozen(kw_only=True, repr=False)
class Nomad:
    """The `nomad` block: how to reach Nomad, and which namespaces to watch."""

    address: str = text("Nomad's URL, or unix://PATH.", "http://127.0.0.1:4646", env="NOMAD_ADDR")
    region: str = text("Nomad region.", env="NOMAD_REGION")
    namespace: tuple[str, ...] = key(
        KeyType.LIST, (), "Namespace to take policies from, or * for all.", env="NOMAD_NAMESPACE"
    )
    token: str = text("ACL token.", env="NOMAD_TOKEN")
    token_file: str = text("File with the ACL token, read again when it changes. It beats token.")
    http_auth: str = text("Basic auth, as user[:password].", env="NOMAD_HTTP_AUTH")
    ca_cert: str = text("PEM file of the CA to trust.", env="NOMAD_CACERT")
    ca_path: str = text("Directory of CA files, used if there is no ca_cert.", env="NOMAD_CAPATH")
    client_cert: str = text("PEM file of the client certificate.", env="NOMAD_CLIENT_CERT")
    client_key: str = text("PEM file of the client key.", env="NOMAD_CLIENT_KEY")
    tls_server_name: str = text(
        "Name to expect in Nomad's certificate.", env="NOMAD_TLS_SERVER_NAME"
    )
    skip_verify: bool = flag("Do not verify Nomad's certificate.", env="NOMAD_SKIP_VERIFY")
    block_query_wait_time: float = duration("Longest wait of a blocking query.", 300.0)

    @property
    def namespaces(self) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(name.strip() for name in self.namespace if name.strip()))
        return ("*",) if "*" in names else names or ("default",)

    def watches(self, namespace: str) -> bool:
        return not {"*", namespace}.isdisjoint(self.namespaces)

    @property
    def tls(self) -> Tls:
        return Tls(
            ca_cert=self.ca_cert,
            ca_path=self.ca_path,
            client_cert=self.client_cert,
            client_key=self.client_key,
            skip_verify=self.skip_verify,
        )


@frozen(kw_only=True)
class Grant:
    """What one namespace's jobspecs may do beyond that namespace. Each list may hold ANY."""

    scale_namespaces: tuple[str, ...] = ()
    read_namespaces: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    """Clouds, plugins, and each `nomad-target` that is set to another Nomad."""
    sources: tuple[str, ...] = ()
    """Each `nomad-apm` that is set to another Nomad."""
    read_nodes: bool = False


@frozen(kw_only=True)
class PolicySource:
    enabled: bool = True
    own_job_only: bool = False
    namespace: Mapping[str, Grant] = Factory(dict)
    """By the jobspec's namespace. The grant for ANY adds to each of the others."""


@frozen(kw_only=True)
class Sources:
    file: PolicySource = Factory(PolicySource)
    nomad: PolicySource = Factory(PolicySource)


@frozen(kw_only=True)
class Policies:
    """The `policy` block: where policies come from, and their defaults."""

    dir: str = text("Directory of policy files.")
    watch: bool = flag("Read the policy files again whenever they change.")
    pause_namespace: str = text("Namespace of the variables that pause policies.", "default")
    pause_path: str = key(
        KeyType.TEXT,
        "nomad-autoscaler/pauses",
        "Path under which those variables are. Empty turns pausing off.",
        always=True,
    )
    default_cooldown: float = duration("Cooldown of policies that set none.", 300.0)
    default_evaluation_interval: float = duration("Interval of policies that set none.", 10.0)
    source: Sources = Factory(Sources)
    timeouts: Timeouts = Factory(Timeouts)


@frozen(kw_only=True)
class PolicyEval:
    workers: Mapping[str, int] = key(
        KeyType.COUNTS, Factory(dict), "Scale calls at once, by policy type (10 each)."
    )
    delivery_limit: int = unused(KeyType.INTEGER)
    ack_timeout: float = unused(KeyType.DURATION)

    @property
    def slots(self) -> Mapping[str, int]:
        kinds = ("cluster", "horizontal", *SIZING_TYPES)
        return {kind: self.workers.get(kind, 10) for kind in kinds}


@frozen(kw_only=True)
class HighAvailability:
    """The `high_availability` block."""

    enabled: bool = key(
        KeyType.FLAG, False, "Scale only while holding a lock in Nomad.", always=True
    )
    lock_namespace: str = text("Namespace of the lock's variable.", "default")
    lock_path: str = text("Path of the lock's variable.", "nomad-autoscaler/lock")
    lock_ttl: float = duration("How long a renewal of the lock lasts.", 60.0)
    lock_delay: float = duration("How long Nomad keeps an expired lock from others.", 30.0)
    shards: int = key(KeyType.INTEGER, 1, "Share the policies among the agents in this many parts.")


@frozen(kw_only=True, repr=False)
class Telemetry:
    """The `telemetry` block."""

    disable_hostname: bool = flag("Leave the host's name out of gauges' names.")
    enable_hostname_label: bool = flag("Put the host's name in a label on every metric instead.")
    collection_interval: float = duration("How often the sinks get the agent's gauges.", 1.0)
    prometheus_metrics: bool = flag("Serve /v1/metrics?format=prometheus.")
    prometheus_retention_time: float = duration("Drop series that are idle for this long.")
    statsite_address: str = text("Send metrics to this HOST:PORT over TCP.")
    statsd_address: str = text("Send metrics to this HOST:PORT over UDP.")
    dogstatsd_address: str = text("Send tagged metrics to this HOST:PORT or unix://PATH.")
    dogstatsd_tags: tuple[str, ...] = key(KeyType.LIST, (), "A tag for DogStatsD, as KEY:VALUE.")
    circonus_api_token: str = unused()
    circonus_api_app: str = unused()
    circonus_api_url: str = unused()
    circonus_submission_interval: str = unused()
    circonus_submission_url: str = unused()
    circonus_check_id: str = unused()
    circonus_check_force_metric_activation: str = unused()
    circonus_check_instance_id: str = unused()
    circonus_check_search_tag: str = unused()
    circonus_check_tags: str = unused()
    circonus_check_display_name: str = unused()
    circonus_broker_id: str = unused()
    circonus_broker_select_tag: str = unused()


@frozen(kw_only=True)
class DecisionLogSettings:
    """The `decision_log` block."""

    enabled: bool = key(KeyType.FLAG, True, "Keep the decision log in a file.", always=True)
    file: str = text("That file. By default it is in the service's or the user's state directory.")
    retention: float = duration("How long entries and hourly counts are kept.", 35 * 86_400.0)
    max_size_mb: int = key(KeyType.INTEGER, 1024, "Past this size, the oldest are dropped.")


@frozen(kw_only=True)
class ApplicationSizing:
    """The `dynamic_application_sizing` block."""

    apply: bool = key(
        KeyType.FLAG, False, "Resize the tasks whose policies also say apply = true.", always=True
    )
    max_parallel: int = key(KeyType.INTEGER, 2, "How many jobs may be resized at once.")
    variable_namespace: str = text("Namespace of the variables that record resizes.", "default")
    variable_path: str = text("Path under which those variables are.", "nomad-autoscaler/sizes")
    evaluate_after: float = duration("The least history on which a task shrinks.", 86_400.0)
    metrics_preload_threshold: float = duration("How much history is read.", 7 * 86_400.0)
    namespace_label: str = text("The label with a task's namespace.", "namespace")
    job_label: str = text("The label with its job.", "exported_job")
    group_label: str = text("The label with its group.", "task_group")
    task_label: str = text("The label with its name.", "task")
    cpu_metric: str = text("The metric of its CPU.", "nomad_client_allocs_cpu_total_ticks")
    memory_metric: str = text("The metric of its memory.", "nomad_client_allocs_memory_rss")


@frozen(kw_only=True)
class Plugin:
    """An `apm`, `strategy` or `target` block."""

    driver: str
    args: tuple[str, ...] = field(default=(), repr=False)
    config: Mapping[str, str] = field(factory=dict, repr=False)


ALERTS = (
    "stalled",
    "invalid",
    "no-data",
    "short-at-max",
    "unmet",
    "blocked",
    "release-failed",
    "at-risk",
    "resize-failed",
    "forgotten",
)
WEBHOOK_EVENTS = ("action", "failure", "stall", "recovery", *ALERTS)
"""Each alert is a `stall`, and can also be asked for by its own name."""


@frozen(kw_only=True, repr=False)
class Webhook:
    """A `webhook` block."""

    url: str
    format: str = "json"
    events: tuple[str, ...] = WEBHOOK_EVENTS
    headers: Mapping[str, str] = Factory(dict)
    ca_cert: str = ""


@frozen(kw_only=True)
class DisruptionBudget:
    """A `disruption_budget` block: the most nodes of a cluster that may be leaving at once."""

    nodes: int
    is_percent: bool = False
    schedule: Schedule | None = None
    """Without one, it is always in force."""


@frozen(kw_only=True)
class AgentConfig:
    """The agent's whole config, with every default filled in."""

    log_level: str = text("trace, debug, info, warn, error or off.", "info")
    log_json: bool = flag("Log in JSON.")
    log_include_location: bool = flag("Add the source file and line to each log line.")
    enable_debug: bool = flag("Serve /debug/tasks.")
    shadow: bool = flag("Evaluate every policy, and write nothing anywhere.")
    plugin_dir: str = text("Directory of plugin binaries.", "plugins")
    http: HttpSettings = Factory(HttpSettings)
    nomad: Nomad = Factory(Nomad)
    policy: Policies = Factory(Policies)
    policy_eval: PolicyEval = Factory(PolicyEval)
    high_availability: HighAvailability = Factory(HighAvailability)
    telemetry: Telemetry = Factory(Telemetry)
    decision_log: DecisionLogSettings = Factory(DecisionLogSettings)
    dynamic_application_sizing: ApplicationSizing = Factory(ApplicationSizing)
    apm: Mapping[str, Plugin] = Factory(dict)
    strategy: Mapping[str, Plugin] = Factory(dict)
    target: Mapping[str, Plugin] = Factory(dict)
    webhook: Mapping[str, Webhook] = Factory(dict)
    disruption_budget: tuple[DisruptionBudget, ...] = ()

    def plugins(self, kind: str) -> Mapping[str, Plugin]:
        return {"apm": self.apm, "strategy": self.strategy, "target": self.target}[kind]
