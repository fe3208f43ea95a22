"""Google's clients, and their errors in Headrace's terms."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from google.api_core import exceptions
from google.auth import credentials
from google.auth.exceptions import GoogleAuthError

from pipeline.config.deployment import Vertex
from trainer_module.errors import ConfigError, HeadraceError

_ENDS = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_MOST_FAILED_POLLS = 10


@contextmanager
def client_of(kind: type, vertex: Vertex) -> Iterator[Any]:
    endpoint = vertex.endpoint or f"{vertex.region}-aiplatform.googleapis.com"
    given = credentials.AnonymousCredentials() if endpoint.startswith("http://") else None
    try:
        yield kind(credentials=given, transport="rest", client_options={"api_endpoint": endpoint})
    except (GoogleAuthError, exceptions.ClientError) as error:
        raise ConfigError(f"Vertex refused: {error}") from None
    except (exceptions.GoogleAPIError, OSError) as error:
        raise HeadraceError(f"Vertex cannot be reached at {endpoint}: {error}") from None


def parent(vertex: Vertex) -> str:
    return f"projects/{vertex.project}/locations/{vertex.region}"


def states(get: Callable[[], Any]) -> Iterator[Any]:
    """The job again and again, ever more slowly, until it has ended."""
    failures, pause = 0, 1.0
    while True:
        try:
            job, failures = get(), 0
        except (exceptions.ServerError, OSError):
            if (failures := failures + 1) > _MOST_FAILED_POLLS:
                raise
        else:
            yield job
            if job.state.name.endswith(_ENDS):
                return
        time.sleep(pause := min(pause * 1.1, 30))
