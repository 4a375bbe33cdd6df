"""Tokens for IBM Cloud, from an API key."""

import logging
import math
import threading
import time
from typing import Any

import trio
from ibm_cloud_sdk_core import ApiException, IAMTokenManager
from ibm_cloud_sdk_core.authenticators import Authenticator

from autoscaler.clouds import calls
from autoscaler.sdk import Busy, Refused

# With no handler, Python would print the tracebacks that it logs.
logging.getLogger("ibm-cloud-sdk-core").addHandler(logging.NullHandler())

_RENEW_AT = 0.8


class Tokens(Authenticator):
    """An authenticator. The SDK's own makes every caller sleep for a minute after a failure."""

    def __init__(self, api_key: str, url: str) -> None:
        self._api_key = api_key
        self._iam = IAMTokenManager(api_key, url=url)
        # A redirect would take the key along.
        timeout = (calls.CONNECT_TIMEOUT, calls.TOKEN_TIMEOUT)
        self._iam.http_config = {"timeout": timeout, "allow_redirects": False}
        self._lock = threading.Lock()
        self._token, self._renew_at = "", -math.inf

    def validate(self) -> None:
        """The settings have been checked."""

    def authenticate(self, req: dict[str, Any]) -> None:
        with self._lock:
            # Threads that were abandoned behind a slow lookup must not each repeat it.
            trio.from_thread.check_cancelled()
            if time.monotonic() >= self._renew_at:
                self._renew()
            req["headers"]["Authorization"] = f"Bearer {self._token}"
        calls.check_still_wanted(req["method"])

    def forget(self) -> None:
        self._renew_at = -math.inf

    def _renew(self) -> None:
        try:
            granted = self._iam.request_token()
            self._token = granted["access_token"]
            self._renew_at = time.monotonic() + _RENEW_AT * granted["expires_in"]
        except ApiException as error:
            raise self._turned_down(error.http_response) from None
        except Exception as error:
            raise calls.not_sent(calls.unanswered("IBM Cloud IAM", error)) from None

    def _turned_down(self, response: Any) -> Refused:
        try:
            reply = response.json()
            message = f"{reply['errorCode']}: {reply['errorMessage']}"
        except (KeyError, TypeError, ValueError):
            # A proxy's page, which may well repeat the request.
            message = response.reason
        status = response.status_code
        failure = Refused if calls.failure_for(status) is Refused else Busy
        cause = calls.excerpt(message, [self._api_key])
        return failure(f"IBM Cloud IAM answered {status}: {cause}")
