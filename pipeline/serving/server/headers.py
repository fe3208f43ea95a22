"""Limits the size of HTTP headers. uvicorn has a setting for that only with its slower parser."""

import json

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pipeline.serving.server.options import MOST_HEADER_BYTES

_ERROR = json.dumps({"error": f"The headers are over the limit of {MOST_HEADER_BYTES:,} bytes."})
_REFUSAL = (
    "HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
    f"content-length: {len(_ERROR)}\r\nconnection: close\r\n\r\n{_ERROR}"
).encode()


class LimitedHeaders(HttpToolsProtocol):
    """Limits the bytes that the parser may buffer, which covers headers and trailers alike."""

    _room = MOST_HEADER_BYTES

    def data_received(self, data: bytes) -> None:
        # After a refusal the rest is dropped, until the connection is closed as a silent one.
        # Closing at once would reset it before a client that is still sending reads the answer.
        while data and self._room and not self.transport.is_closing():
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            super().data_received(piece)
            if not self._room:
                self._refuse()

    def on_headers_complete(self) -> None:
        self._room = MOST_HEADER_BYTES
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._room = MOST_HEADER_BYTES
        super().on_body(body)

    def _refuse(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            self.transport.abort()  # The refusal would be taken for the answer that is due.
        elif not self.transport.is_closing():
            self.transport.write(_REFUSAL)
            if self.transport.can_write_eof():
                self.transport.write_eof()
