"""Posts alerts as JSON, with a `text` that chat services show."""

import html
import re

import requests
from requests.adapters import HTTPAdapter, Retry

from headrace_common.progress import watcher
from pipeline.workspace.records.monitoring import Monitoring

_MENTION_OR_LINK = re.compile(r"@(?=\w)|\](?=\()")


def post_alerts(url: str, name: str, found: Monitoring) -> None:
    """Posts the alerts. A failure becomes a note, which omits the URL because that is a secret."""
    lines = [f"{name}: {alert.message} Since {found.onset(alert)}." for alert in found.alerts]
    body = found.model_dump(mode="json", include={"version", "alerts", "metrics", "action"})
    text = as_chat_text("\n".join(filter(None, [*lines, found.action])))
    retry = Retry(3, backoff_factor=1, status_forcelist=[429, 502, 503, 504], allowed_methods=None)
    try:
        with requests.Session() as session:
            session.mount(url, HTTPAdapter(max_retries=retry))
            session.post(
                url, json={"name": name, "text": text, **body}, timeout=10
            ).raise_for_status()
    except requests.RequestException as error:
        cause = error.response.status_code if error.response is not None else type(error).__name__
        watcher().noted(f"The alert could not be posted to the webhook: {cause}.")


def as_chat_text(text: str) -> str:
    """Escapes text, so that a value quoted from a caller can neither notify anyone nor hide a link.

    Slack's markup is escaped as in HTML. A zero-width space breaks `@all` and `[text](url)`.
    """
    return _MENTION_OR_LINK.sub("\\g<0>\N{ZERO WIDTH SPACE}", html.escape(text, quote=False))
