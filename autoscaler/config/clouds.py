"""The settings of the cloud targets. Reading them imports no SDK."""

import json
from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from autoscaler.config import azure, ibmcloud
from autoscaler.config.cloud_keys import attempts, matching, respects_protection, setter, url
from autoscaler.decide import settings
from autoscaler.decide.settings import BadSetting
from autoscaler.sdk import Config

AGENT_KEYS: Mapping[str, tuple[str, ...]] = {
    "aws-asg": (
        "aws_region",
        "aws_access_key_id",
        "aws_secret_access_key",
        "aws_session_token",
        "aws_credential_provider",
        "aws_assume_role_arn",
        "aws_assume_role_external_id",
        "aws_assume_role_session_name",
        "retry_attempts",
        "scale_in_protection",
    ),
    "gce-mig": ("credentials", "endpoint", "project", "zone", "region", "retry_attempts"),
    "azure-vmss": azure.AGENT_KEYS,
    "ibmcloud-ig": ibmcloud.AGENT_KEYS,
}
POLICY_KEYS: Mapping[str, tuple[str, ...]] = {
    "aws-asg": ("aws_asg_name", "ignore_asg_events", "scale_in_protection"),
    "gce-mig": ("mig_name", "project", "zone", "region", "retry_attempts"),
    "azure-vmss": azure.POLICY_KEYS,
    "ibmcloud-ig": ibmcloud.POLICY_KEYS,
}
GROUP_KEYS = (
    *("aws_asg_name", "mig_name", "project", "zone", "region"),
    *("resource_group", "vm_scale_set", "instance_group_id"),
)
"""Those of a target block that say which group it means."""
POOL_OPTIONAL = ("ibmcloud-ig",)
"""A policy for one of these may name no pool, and then only grows its group."""

# GCE's SDK puts names into URLs as they are, so none may hold a character that means anything.
GCE_NAME = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_GCE_PROJECT = rf"(?:{GCE_NAME}(?:\.{GCE_NAME})*:)?{GCE_NAME}"
_AWS_REGION = r"[A-Za-z0-9](?:[-A-Za-z0-9]{0,61}[A-Za-z0-9])?"
_ROLE_ARN = r"arn:[-a-z]+:iam::[0-9]{12}:role/[!-~]{1,2000}"


@frozen(kw_only=True)
class AwsKeys:
    id: str = field(repr=False)
    secret: str = field(repr=False)
    token: str = field(repr=False)


@frozen(kw_only=True)
class AwsRole:
    arn: str
    external_id: str = field(repr=False)
    session_name: str


@frozen(kw_only=True)
class AwsAgent:
    region: str
    """Empty if it is left to the environment."""
    keys: AwsKeys | None
    instance_role: bool
    """Without `keys`, use the EC2 instance's role and nothing else in the SDK's chain."""
    role: AwsRole | None
    attempts: int
    ignored: tuple[str, ...]
    """Keys about credentials that are set but have no effect."""


@frozen(kw_only=True)
class AwsPolicy:
    name: str
    ignore_events: bool
    scale_in_protection: bool


@frozen(kw_only=True)
class GceAgent:
    credentials: str = field(repr=False)
    """A path, or the JSON itself. Empty for the application default."""
    endpoint: str


@frozen(kw_only=True)
class GcePolicy:
    name: str
    project: str
    location: str
    regional: bool
    attempts: int


def check_agent(driver: str, agent: Config) -> None:
    """Raise BadSetting for a key of the plugin's config. It reads no file."""
    if driver == "aws-asg":
        aws_agent(agent)
    elif driver == "gce-mig":
        gce_agent(agent)
    elif driver == "azure-vmss":
        azure.azure_agent(agent, {})
    elif driver == "ibmcloud-ig":
        ibmcloud.ibm_agent(agent)


def check_policy(driver: str, agent: Config | None, policy: Config) -> None:
    """Raise BadSetting for a key of a target block. `agent` is None where it is not known."""
    if driver == "aws-asg":
        aws_policy(agent or {}, policy)
    elif driver == "gce-mig":
        # An unknown agent may supply whatever the policy leaves out.
        anywhere = dict.fromkeys(("project", "zone", "region"), "unknown")
        gce_policy(anywhere if agent is None else agent, policy)
    elif driver == "azure-vmss":
        azure.azure_policy(agent or {}, policy)
    elif driver == "ibmcloud-ig":
        anything = dict.fromkeys(ibmcloud.POLICY_KEYS, "unknown")
        ibmcloud.ibm_policy(anything if agent is None else agent, policy)


def aws_agent(config: Config) -> AwsAgent:
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    # A key that a template rendered tends to end in a newline.
    key_id, secret, token = (config.get(name, "").strip() for name in names)
    keys = AwsKeys(id=key_id, secret=secret, token=token) if key_id and secret else None
    ignored = [] if keys else [name for name in names if config.get(name)]
    provider = config.get("aws_credential_provider")
    instance_role = provider == "ec2_role" and not keys
    if provider and not instance_role:
        ignored.append("aws_credential_provider")
    respects_protection(config)
    return AwsAgent(
        region=matching(config, "aws_region", _AWS_REGION, "a region such as us-east-1"),
        keys=keys,
        instance_role=instance_role,
        role=_aws_role(config),
        attempts=attempts(config),
        ignored=tuple(ignored),
    )


def aws_policy(agent: Config, policy: Config) -> AwsPolicy:
    if not (name := policy.get("aws_asg_name")):
        raise settings.required("aws_asg_name")
    if len(name) > 255 or not name.isprintable():
        raise BadSetting("aws_asg_name", "must be at most 255 printable characters")
    return AwsPolicy(
        name=name,
        ignore_events=settings.flag(policy, "ignore_asg_events"),
        scale_in_protection=respects_protection(setter("scale_in_protection", agent, policy)),
    )


def gce_agent(config: Config) -> GceAgent:
    _gce_project(config)
    _gce_name(config, "zone")
    _gce_name(config, "region")
    attempts(config)
    credentials = config.get("credentials", "").strip()
    if credentials.startswith("{"):
        gce_key(credentials)
    return GceAgent(credentials=credentials, endpoint=_gce_endpoint(config))


def gce_policy(agent: Config, policy: Config) -> GcePolicy:
    if not (name := _gce_name(policy, "mig_name")):
        raise settings.required("mig_name")
    if not (project := _gce_project(setter("project", agent, policy))):
        raise BadSetting("project", "is required, here or in the plugin's config")
    # With the Go agent, `zone = ""` is how a policy gets past the agent's zone.
    zone = _gce_name(policy if "zone" in policy or policy.get("region") else agent, "zone")
    if not (location := zone or _gce_name(setter("region", agent, policy), "region")):
        raise BadSetting("zone", "or region is required, here or in the plugin's config")
    return GcePolicy(
        name=name,
        project=project,
        location=location,
        regional=not zone,
        attempts=attempts(setter("retry_attempts", agent, policy)),
    )


def gce_key(text: str | bytes) -> dict[str, Any]:
    """The content of a credentials file."""
    try:
        key = json.loads(text)
    except (ValueError, RecursionError):
        key = None
    if not isinstance(key, dict):
        raise BadSetting("credentials", "does not hold a JSON object")
    return key


def _aws_role(config: Config) -> AwsRole | None:
    arn, external_id, session_name = (
        f"aws_assume_role_{part}" for part in ("arn", "external_id", "session_name")
    )
    allowed = "letters, digits or any of _+=,.@-"
    role = AwsRole(
        arn=matching(config, arn, _ROLE_ARN, "like arn:aws:iam::123456789012:role/name"),
        external_id=matching(
            config, external_id, r"[\w+=,.@:/-]{2,1224}", f"2 to 1224 {allowed}:/"
        ),
        session_name=matching(config, session_name, r"[\w+=,.@-]{2,64}", f"2 to 64 {allowed}")
        or "nomad-autoscaler",
    )
    for key in (external_id, session_name):
        if config.get(key) and not role.arn:
            raise BadSetting(key, f"needs {arn}")
    return role if role.arn else None


def _gce_endpoint(config: Config) -> str:
    # Google's other tools want this path in an endpoint, but the SDK adds it.
    return url(config, "endpoint", "https://compute.googleapis.com").removesuffix("/compute/v1")


def _gce_project(config: Config) -> str:
    return matching(config, "project", _GCE_PROJECT, "a project's ID or number")


def _gce_name(config: Config, key: str) -> str:
    return matching(config, key, GCE_NAME, "at most 63 lower-case letters, digits and hyphens")
