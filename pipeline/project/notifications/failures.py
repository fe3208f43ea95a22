"""Describes a failure in words that may leave the machine.

An error's message may quote rows of the data, or a password. The whole of it stays in the terminal
and the log.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, Self

from headrace_common.base_models import Record
from headrace_common.errors import DataError, HeadraceError, UserCodeError, shortened
from headrace_common.locations import with_urls
from pipeline.workspace.storage.digests import value_digest

_LONGEST_REASON = 400
_SECRET_VARIABLE = re.compile("PASSW|SECRET|TOKEN|WEBHOOK|CREDENTIAL|_KEY$", re.IGNORECASE)
_SHORTEST_SECRET = 4
_RUN = "headrace_run"
_CREDENTIALS = re.compile(
    r"(?<=://)\S*(?=@)|(?<=\?)\w+=\S+|(?:(?<=password=)|(?<=token=)|(?<=secret=))\S+", re.IGNORECASE
)
# Apart from a column's name, all from the first quote to the last is taken for data.
_QUOTED = re.compile(
    r"""(?P<name>\b(?:column|label) "[^"]{1,80}")"""
    r"""|(?<!\w)b?["'`](?:.*["'`](?=[^"'`]*\.$)|.*)|[\[{].*"""
)
_LISTED = re.compile(r"\b(such as|and also|breaks [^:]*:|has the columns|got \d+:|Line:) .*")
_AFTER_THE_FIRST_SENTENCE = re.compile(r"(?<=\.) [A-Z].*")


class Failure(Record):
    event: Literal["refused", "failed"]
    reason: str
    cause: str
    """A digest that is the same whenever the same thing goes wrong."""
    run: str | None = None

    @classmethod
    def of(cls, error: BaseException) -> Self:
        reason, run = _public_reason(error), getattr(error, _RUN, None)
        if isinstance(error, DataError):
            return cls(event="refused", reason=reason, cause=value_digest(str(error)), run=run)
        # Times, ports and the names of temporary files differ from one try to the next.
        cause = value_digest(re.sub(r"\w*\d\w*", "", reason))
        return cls(event="failed", reason=reason, cause=cause, run=run)


@contextmanager
def failing_in(run: str) -> Iterator[None]:
    """Marks an error with the run that it ends, so that its `Failure` can name that."""
    try:
        yield
    except Exception as error:
        vars(error)[_RUN] = run
        raise


def without_secrets(text: str) -> str:
    """Hides the credentials in URLs, and the values of variables that are named like secrets."""
    secrets = (value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "…", text)
    return _CREDENTIALS.sub("…", text)


def _public_reason(error: BaseException) -> str:
    if isinstance(error, UserCodeError):
        return "Your code raised an exception. The log has it."
    if isinstance(error, OSError) and error.errno:
        return f"{os.strerror(error.errno)}."
    if not isinstance(error, HeadraceError):
        return f"{type(error).__name__} was raised. The log has its message."
    first, *rest = without_secrets(with_urls(str(error))).splitlines() or [""]
    is_heading = first.endswith((":", "was refused.")) and rest
    lines = [first] * first.endswith(":") + rest[:1] if is_heading else [first]
    return shortened(" ".join(_without_values(line.strip()) for line in lines), _LONGEST_REASON)


def _without_values(line: str) -> str:
    line = _QUOTED.sub(lambda found: found["name"] or "…", line)
    return _LISTED.sub(r"\1 …", _AFTER_THE_FIRST_SENTENCE.sub("", line))
