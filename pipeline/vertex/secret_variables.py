"""Starts a container's command with secrets from Secret Manager in its environment.

Vertex can give a container only literal variables, which anyone who may view the job can read.
"""

import base64
import json
import os
import sys
from collections.abc import Sequence

from headrace_common.errors import ConfigError, HeadraceError
from pipeline.workspace.config.deployment import Vertex

_ENDPOINT = "https://secretmanager.googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_TIMEOUT_SECONDS = 60


def with_secrets(vertex: Vertex, command: Sequence[str]) -> list[str]:
    """Wraps a container's command so that it first reads the secrets. It holds only their names."""
    if not vertex.secrets:
        return list(command)
    names = {variable: _full_name(name, vertex) for variable, name in vertex.secrets.items()}
    is_stand_in = vertex.endpoint and vertex.endpoint.startswith("http://")
    endpoint = str(vertex.endpoint) if is_stand_in else _ENDPOINT
    return ["python", "-m", __name__, endpoint, json.dumps(names), *command]


def _full_name(secret: str, vertex: Vertex) -> str:
    name = secret if "/" in secret else f"projects/{vertex.project}/secrets/{secret}"
    return name if "/versions/" in name else f"{name}/versions/latest"


def _read(endpoint: str, variable: str, name: str) -> bytes:
    import google.auth
    import requests
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import AuthorizedSession
    from urllib3 import Retry

    retries = Retry(5, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504))
    try:
        session = (
            requests.Session()
            if endpoint.startswith("http://")
            else AuthorizedSession(google.auth.default([_SCOPE])[0])
        )
        session.mount(endpoint, requests.adapters.HTTPAdapter(max_retries=retries))
        answer = session.get(f"{endpoint}/v1/{name}:access", timeout=_TIMEOUT_SECONDS)
    except (GoogleAuthError, OSError) as error:
        raise HeadraceError(f"Cannot read the secret {name}: {error}") from None
    if not answer.ok:
        raise ConfigError(
            f"vertex.secrets.{variable}: Secret Manager answered {answer.status_code} for {name}. "
            "Check the name, and give the job's account the role Secret Manager Secret Accessor."
        )
    return base64.b64decode(answer.json()["payload"].get("data", ""))


def _start(endpoint: str, names: str, _python: str, *arguments: str) -> None:
    for variable, name in json.loads(names).items():
        os.environ[variable] = os.fsdecode(_read(endpoint, variable, name))
    os.execv(sys.executable, [sys.executable, *arguments])


if __name__ == "__main__":
    try:
        _start(*sys.argv[1:])
    except HeadraceError as failure:
        sys.exit(str(failure))
