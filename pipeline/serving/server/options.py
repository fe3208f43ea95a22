"""The server's options, and the limits that keep one request from harming the others."""

from dataclasses import dataclass

TOKEN_VARIABLE = "HEADRACE_TOKEN"

MOST_ROWS = 1_000_000
MOST_OUTPUT_VALUES = 10_000_000
MOST_PIXELS = 500_000_000
"""The limit for all images of a request together."""
MOST_CONTAINERS = 3_000_000
"""The limit on objects and lists in a JSON body. Each takes far more memory once parsed."""
MOST_FORM_PARTS = 10_000
MOST_HEADER_BYTES = 2**16
"""The limit for a request's first line and its headers together."""
SMALL_BYTES = 2**16
"""A request up to this size is small, and is admitted however much memory large ones hold."""
SILENT_SECONDS = 10
"""How long a connection may wait for a request's headers, or for more of its body."""
TRANSFER_SECONDS = 120
DRAIN_SECONDS = 20


@dataclass(frozen=True)
class ServerOptions:
    """The options of `headrace serve`, which docs/serving.md describes."""

    host: str = "127.0.0.1"
    port: int = 8501
    max_batch: int | None = None
    max_body_mb: float = 32
    memory_mb: int = 1024
    grpc_port: int | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    workers: int = 1
    open: bool = False
    """Allows a host other than loopback without a token, so that anyone can call the model."""
    accept_data: bool = False

    @property
    def max_body_bytes(self) -> int:
        return round(self.max_body_mb * 2**20)
