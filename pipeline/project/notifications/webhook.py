"""Posts JSON to the webhook. Its URL is a secret, which no message or log may repeat."""

import html
import re
import threading
import time
from typing import Any

SECONDS_TO_ANSWER = 5.0
_PAUSES_BEFORE_TRIES = (0, 0.3, 0.6)
_BUSY = (429, 502, 503, 504)
_MENTION_OR_LINK = re.compile(r"@(?=\w)|\](?=\()")


def post(url: str, body: dict[str, Any]) -> int | str | None:
    """Returns None if the body was delivered, and else the HTTP status or the kind of failure."""
    import requests

    ends: list[int | str | None] = []

    def send() -> None:
        try:
            for pause in _PAUSES_BEFORE_TRIES:
                time.sleep(pause)
                with requests.post(url, json=body, timeout=SECONDS_TO_ANSWER, stream=True) as reply:
                    if reply.status_code not in _BUSY:
                        break
            ends.append(None if reply.ok else reply.status_code)
        except Exception as error:  # A malformed URL raises errors of many kinds.
            ends.append(type(error).__name__)

    # The library's timeout covers neither the name's lookup nor an answer that trickles in.
    (thread := threading.Thread(target=send, daemon=True)).start()
    thread.join(SECONDS_TO_ANSWER)
    return ends[0] if ends else "Timeout"


def as_chat_text(text: str) -> str:
    """Escapes text, so that a value quoted from a caller can neither notify anyone nor hide a link.

    Slack's markup is escaped as in HTML. A zero-width space breaks `@all` and `[text](url)`.
    """
    return _MENTION_OR_LINK.sub("\\g<0>\N{ZERO WIDTH SPACE}", html.escape(text, quote=False))
