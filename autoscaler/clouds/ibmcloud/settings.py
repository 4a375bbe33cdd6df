"""The settings of the `ibmcloud-ig` target."""

from attrs import field, frozen

from autoscaler.clouds.common_keys import attempts, matching, url
from autoscaler.decide.settings import BadSetting
from autoscaler.drivers.descriptors import CloudDriver
from autoscaler.sdk import Config

_FORMS = {
    "instance_group_id": (r"[-\w]{1,64}", "an instance group's ID, which is not its CRN"),
    "api_key": (r"[!-~]+", "an IAM API key, which has no spaces"),
}


@frozen(kw_only=True)
class IbmAgent:
    """The settings of the block in the agent's config."""

    endpoint: str
    iam_endpoint: str
    attempts: int


@frozen(kw_only=True)
class IbmPolicy:
    """The settings in a policy's `target` block, which name one instance group."""

    group_id: str
    api_key: str = field(repr=False)


def ibm_agent(config: Config) -> IbmAgent:
    for key in _FORMS:
        _read(config, key)
    region = matching(config, "region", r"[a-z]+(?:-[a-z0-9]+)+", "a region such as eu-de")
    endpoint = url(config, "endpoint", f"https://{region or 'us-south'}.iaas.cloud.ibm.com")
    return IbmAgent(
        # IBM's docs give an endpoint without this path, and its SDK wants it.
        endpoint=endpoint.removesuffix("/v1") + "/v1",
        iam_endpoint=url(config, "iam_endpoint", "https://iam.cloud.ibm.com"),
        attempts=attempts(config),
    )


def ibm_policy(agent: Config, policy: Config) -> IbmPolicy:
    # Even an empty value wins: a template that failed must not aim at the agent's group instead.
    found = {key: _read(policy if key in policy else agent, key) for key in _FORMS}
    for key, value in found.items():
        if not value:
            missing = "is required, here or in the plugin's config"
            raise BadSetting(key, "must not be empty" if key in policy else missing)
    return IbmPolicy(group_id=found["instance_group_id"], api_key=found["api_key"])


def _read(config: Config, key: str) -> str:
    # A key that a template rendered tends to end in a newline.
    return matching({key: config.get(key, "").strip()}, key, *_FORMS[key])


DRIVER = CloudDriver(
    name="ibmcloud-ig",
    module="autoscaler.clouds.ibmcloud.cloud",
    extra="ibm",
    sdk_modules=("ibm_vpc",),
    keys=(*_FORMS, "region", "endpoint", "iam_endpoint", "retry_attempts"),
    policy_keys=tuple(_FORMS),
    group_keys=("instance_group_id",),
    needed_keys=tuple(_FORMS),
    check_config=ibm_agent,
    check_policy=ibm_policy,
    grows_without_a_filter=True,
)
