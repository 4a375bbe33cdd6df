"""Single, blocking requests to IBM Cloud's VPC API."""

import functools
import threading
from typing import Any
from urllib.parse import parse_qs, urlsplit

from attrs import field, frozen
from ibm_cloud_sdk_core import ApiException
from ibm_vpc import VpcV1

from autoscaler.clouds import calls
from autoscaler.clouds.calls import NotFound, Record
from autoscaler.clouds.ibmcloud.auth import Tokens
from autoscaler.clouds.ibmcloud.settings import IbmAgent, IbmPolicy
from autoscaler.sdk import Busy, PluginError

_PAGE = 100
_MOST_CLIENTS = 200


class Clients:
    """The SDK's clients, by API key. Making one reads certificates, so a request's thread does."""

    def __init__(self, agent: IbmAgent) -> None:
        self._agent = agent
        self._lock = threading.Lock()
        # Policies bring their own keys, so the least recently used give way.
        self._open_once = functools.lru_cache(_MOST_CLIENTS)(self._open)

    def of(self, api_key: str) -> Any:
        with self._lock:
            return self._open_once(api_key)

    def _open(self, api_key: str) -> Any:
        # Unlike `new_instance`, this reads no settings from outside, which could turn on retries.
        client = VpcV1(authenticator=Tokens(api_key, self._agent.iam_endpoint))
        client.set_service_url(self._agent.endpoint)
        timeout = (calls.CONNECT_TIMEOUT, calls.READ_TIMEOUT)
        client.set_http_config({"timeout": timeout, "allow_redirects": False})
        return client


@frozen
class Api:
    """The requests about one instance group."""

    clients: Clients = field(repr=False)
    policy: IbmPolicy

    def group(self) -> Record:
        return _json(self._call("get_instance_group"))

    def page(self, kind: str, start: str | None) -> Record:
        """Of "memberships" or "managers"."""
        return _json(self._call(f"list_instance_group_{kind}", start=start, limit=_PAGE))

    def resize(self, size: int) -> None:
        if "id" not in _json(self._call("update_instance_group", {"membership_count": size})):
            raise PluginError("IBM Cloud answered the change with no group")

    def _call(self, operation: str, /, *arguments: object, **options: object) -> Any:
        client = self.clients.of(self.policy.api_key)
        try:
            return getattr(client, operation)(self.policy.group_id, *arguments, **options)
        except PluginError:
            raise
        except ApiException as error:
            if error.status_code == 401:
                client.authenticator.forget()
            raise _answered(error.http_response, self.policy.api_key) from None
        except Exception as error:
            raise calls.unanswered("IBM Cloud", error) from None


def next_start(page: Record) -> str | None:
    """Only the token is taken from the link, so that requests go to no other host."""
    return parse_qs(urlsplit(page["next"]["href"]).query)["start"][0] if page.get("next") else None


def _json(reply: Any) -> Record:
    if not isinstance(content := reply.get_result(), dict):
        raise PluginError("IBM Cloud's answer is no JSON object")
    return content


def _answered(response: Any, api_key: str) -> PluginError:
    status = response.status_code
    try:
        error = response.json()["errors"][0]
        code, message = str(error["code"]), f"{error['code']}: {error['message']}"
    except (LookupError, TypeError, ValueError):
        # A proxy's page, which may well repeat the request's headers.
        code, message = "", response.reason
    failure = calls.failure_for(status)
    if status == 409:
        failure = Busy
    elif status == 404 and code.endswith("not_found"):
        failure = NotFound
    return failure(calls.answered("IBM Cloud", response, message, api_key))
