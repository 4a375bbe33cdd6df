"""Google credentials, and the HTTP session that carries them."""

import threading
from pathlib import Path
from typing import Any

import google.auth
import requests
import trio
from google.auth import (
    aws,
    exceptions,
    external_account_authorized_user,
    identity_pool,
    impersonated_credentials,
    pluggable,
)
from google.auth.transport.requests import Request
from google.oauth2 import credentials as user_credentials
from google.oauth2 import service_account
from requests.adapters import HTTPAdapter

from autoscaler.clouds import calls
from autoscaler.clouds.gce.settings import gce_key
from autoscaler.decide.settings import BadSetting
from autoscaler.sdk import Busy, Refused
from autoscaler.tasks.sdk_threads import READERS, WRITERS

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class _TimedSession(requests.Session):
    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        options["timeout"] = (calls.CONNECT_TIMEOUT, calls.READ_TIMEOUT)
        return super().send(request, **options)


class Session(_TimedSession):
    """A session that sends each request once. Google's own repeats it after a 401 or a redirect."""

    def __init__(self, setting: str) -> None:
        """Raise BadSetting. Without a setting, the first request finds the credentials."""
        super().__init__()
        self._credentials = _load(setting) if setting else None
        self._lock = threading.Lock()
        self._token_request = Request(_TimedSession())
        self.auth = self._sign
        self.max_redirects = 0
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(pool_maxsize=READERS + WRITERS))

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        calls.check_still_wanted(request.method or "")
        response = super().send(request, **options)
        if response.status_code == 401:
            with self._lock:
                if self._credentials is not None:
                    self._credentials.token = None
        return response

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        with self._lock:
            # Threads that were abandoned behind a slow lookup must not each repeat it.
            trio.from_thread.check_cancelled()
            try:
                if self._credentials is None:
                    self._credentials, _ = google.auth.default(_SCOPES, self._token_request)
                self._credentials.before_request(
                    self._token_request, request.method, request.url, request.headers
                )
            except Exception as error:
                raise _not_sent(error) from None
        return request


def _load(setting: str) -> Any:
    """No cause quotes the setting: what looks like a path may be a key in the wrong form."""
    try:
        text = setting if setting.startswith("{") else Path(setting).expanduser().read_bytes()
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "not a valid path"
        raise BadSetting("credentials", f"is neither JSON nor a readable file: {reason}") from None
    key = gce_key(text)
    try:
        return _from_key(key)
    except BadSetting:
        raise
    except Exception:
        raise BadSetting("credentials", "has missing or malformed fields") from None


def _from_key(key: dict[str, Any]) -> Any:
    # Google's loader for all types is deprecated, and it asks the network for a project's ID.
    match key.get("type"):
        case "service_account":
            return service_account.Credentials.from_service_account_info(key, scopes=_SCOPES)
        case "authorized_user":
            return user_credentials.Credentials.from_authorized_user_info(key)
        case "impersonated_service_account":
            impersonated = impersonated_credentials.Credentials
            return impersonated.from_impersonated_service_account_info(key, scopes=_SCOPES)
        case "external_account_authorized_user":
            return external_account_authorized_user.Credentials.from_info(key)
        case "external_account" if "environment_id" in key["credential_source"]:
            return aws.Credentials.from_info(key, scopes=_SCOPES)
        case "external_account" if "executable" in key["credential_source"]:
            return pluggable.Credentials.from_info(key, scopes=_SCOPES)
        case "external_account":
            return identity_pool.Credentials.from_info(key, scopes=_SCOPES)
    raise BadSetting("credentials", 'needs a known "type", such as "service_account"')


def _not_sent(error: Exception) -> Refused:
    """Google's errors quote whole replies and programs' output, so only a code is passed on."""
    if isinstance(error, exceptions.DefaultCredentialsError):
        return Refused("found no usable application default credentials for Google Cloud")
    if any(isinstance(each, exceptions.TransportError) for each in (error, error.__cause__)):
        return Busy(str(calls.unanswered("the source of Google credentials", error)))
    reply = error.args[-1] if error.args else None
    code = reply.get("error") if isinstance(reply, dict) else None
    cause = code if isinstance(code, str) and code.isidentifier() else type(error).__name__
    failure = Busy if getattr(error, "retryable", False) else Refused
    return failure(f"cannot get a token for Google Cloud: {calls.excerpt(cause)}")
