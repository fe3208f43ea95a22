"""Creates Vertex AI's clients, sets their retries, and turns their errors into Headrace's."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from google.api_core import exceptions
from google.api_core.retry import Retry, if_exception_type
from google.auth import credentials
from google.auth.exceptions import GoogleAuthError, RefreshError, TransportError

from headrace_common.errors import ConfigError, HeadraceError
from pipeline.workspace.config.deployment import Vertex

_ENDS = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_TURNED_AWAY = (exceptions.TooManyRequests, exceptions.ServiceUnavailable, TransportError)
_TRANSIENT = (*_TURNED_AWAY, exceptions.ServerError, exceptions.Unauthorized, RefreshError, OSError)


def _options(errors: tuple[type[Exception], ...], seconds: int) -> dict[str, Any]:
    retry = Retry(if_exception_type(*errors), maximum=30, timeout=seconds)
    return {"timeout": 60, "retry": retry}


CREATING = _options(_TURNED_AWAY, 300)
"""Retries only requests that were turned away. After other errors the job may already exist."""
READING = _options((*_TURNED_AWAY, exceptions.ServerError, OSError), 300)
POLLING = _options(_TRANSIENT, 3600)
"""Retries for an hour, even on errors of credentials: they worked before, and the job goes on."""


@contextmanager
def client_of(kind: type, vertex: Vertex) -> Iterator[Any]:
    """Yields a REST client of this class. An `http://` endpoint is called without credentials."""
    endpoint = vertex.endpoint or f"{vertex.region}-aiplatform.googleapis.com"
    given = credentials.AnonymousCredentials() if endpoint.startswith("http://") else None
    try:
        yield kind(credentials=given, transport="rest", client_options={"api_endpoint": endpoint})
    except _TURNED_AWAY as error:
        raise HeadraceError(f"Vertex is not available at {endpoint}: {error}") from None
    except (GoogleAuthError, exceptions.ClientError) as error:
        raise ConfigError(f"Vertex refused the request: {error}") from None
    except (exceptions.GoogleAPIError, OSError) as error:
        raise HeadraceError(f"Vertex cannot be reached at {endpoint}: {error}") from None


def parent(vertex: Vertex) -> str:
    return f"projects/{vertex.project}/locations/{vertex.region}"


def states(get: Callable[..., Any], name: str) -> Iterator[Any]:
    """Polls a job, at growing intervals, and yields it each time until it has ended."""
    pause = 1.0
    while not (job := get(name=name, **POLLING)).state.name.endswith(_ENDS):
        yield job
        time.sleep(pause := min(pause * 1.1, 30))
    yield job
