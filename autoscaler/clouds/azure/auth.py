"""Tokens for Azure: from a client secret, or from the identity that the agent runs under."""

import logging
import re
import threading
from collections.abc import Mapping
from typing import Any

import trio
from azure.identity import (
    CertificateCredential,
    ClientSecretCredential,
    ManagedIdentityCredential,
    WorkloadIdentityCredential,
)

from autoscaler.clouds import calls
from autoscaler.clouds.azure.settings import VARIABLES, AzureAgent
from autoscaler.decide.settings import BadSetting
from autoscaler.sdk import Refused

# With no handler, Python would print their warnings, which quote whole replies.
for _name in ("azure", "msal"):
    logging.getLogger(_name).addHandler(logging.NullHandler())

# Elsewhere a token's audience is the endpoint itself.
_AUDIENCES = {"https://management.usgovcloudapi.net": "https://management.core.usgovcloudapi.net"}
_CODE = re.compile(r"\bAADSTS\d{1,10}\b|\b(?:invalid|unauthorized)_(?:client|request|resource)\b")


class Tokens:
    """A thread-safe source of Azure access tokens."""

    def __init__(self, agent: AzureAgent, env: Mapping[str, str]) -> None:
        """Raise BadSetting. It may read files, but it uses no network."""
        self._agent, self._env = agent, env
        self._scope = f"{_AUDIENCES.get(agent.endpoint, agent.endpoint)}/.default"
        self._lock = threading.Lock()
        self._credential = _credential(agent, env)

    def get(self) -> str:
        with self._lock:
            # Threads that were abandoned behind a slow lookup must not each repeat it.
            trio.from_thread.check_cancelled()
            try:
                self._credential = self._credential or _credential(self._agent, self._env)
                return str(self._credential.get_token(self._scope).token)
            except Exception as error:
                raise _not_sent(error) from None

    def forget(self) -> None:
        """A credential would go on giving out a token that has been turned down."""
        with self._lock:
            self._credential = None


def _credential(agent: AzureAgent, env: Mapping[str, str]) -> Any:
    """Not the SDK's default chain, which ends in whoever is logged in to a developer's tools."""
    options: dict[str, Any] = {
        "connection_timeout": calls.CONNECT_TIMEOUT,
        "read_timeout": calls.TOKEN_TIMEOUT,
        "retry_total": 0,
    }
    tenant = agent.tenant or env.get("AZURE_TENANT_ID", "")
    client = agent.client or env.get("AZURE_CLIENT_ID", "")
    secret = agent.secret or env.get("AZURE_CLIENT_SECRET", "").strip()
    certificate = env.get("AZURE_CLIENT_CERTIFICATE_PATH")
    token_file = env.get("AZURE_FEDERATED_TOKEN_FILE")
    if secret or certificate or token_file:
        for key, value in {"tenant_id": tenant, "client_id": client}.items():
            if not value:
                raise BadSetting(key, f"or {VARIABLES[key]} is required to log in to Azure")
        # Discovery would ask the public cloud about an authority that the operator has chosen.
        options |= {"authority": agent.authority, "disable_instance_discovery": True}
        options |= {"tenant_id": tenant, "client_id": client}
    try:
        if secret:
            return ClientSecretCredential(client_secret=secret, **options)
        if certificate:
            password = env.get("AZURE_CLIENT_CERTIFICATE_PASSWORD")
            return CertificateCredential(certificate_path=certificate, password=password, **options)
        if token_file:
            return WorkloadIdentityCredential(token_file_path=token_file, **options)
        return ManagedIdentityCredential(client_id=client or None, **options)
    except Exception as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise BadSetting("client_id", f"has unusable AZURE_ variables or files: {cause}") from None


def _not_sent(error: Exception) -> Refused:
    """The SDK's errors quote whole replies, so only a code is passed on."""
    if code := _CODE.search(str(error)):
        return Refused(f"cannot get a token for Azure: {code[0]}")
    return calls.not_sent(calls.unanswered("the source of Azure tokens", error))
