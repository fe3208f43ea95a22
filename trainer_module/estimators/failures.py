"""Turns what goes wrong in an estimator into a message with the cause and the user's line."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from headrace_common.base_models import Record
from headrace_common.errors import HeadraceError
from headrace_common.user_code import last_line

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


class EstimatorError(HeadraceError):
    """An estimator cannot be fitted, stored or loaded, or returns something unusable."""


class FailedCallError(EstimatorError):
    """An estimator raised an exception, or has no answer for some of the rows."""


class Origin(Record):
    """Where the user's code was when the estimator was fitted."""

    maker: str
    """The place of the function that made the estimator, such as `mine.py:12`."""
    files: list[str]
    """The full paths of the user's modules."""

    def __str__(self) -> str:
        return f"The estimator from {self.maker}"

    @contextmanager
    def blamed(self, action: str) -> Iterator[None]:
        """Raises `FailedCallError` for an exception in the block. `action` follows "failed"."""
        try:
            yield
        except (Exception, SystemExit) as error:
            # A worker process's frames, as those of a grid search, are only in the text.
            frames = _FRAME.findall("".join(traceback.format_exception(error)))
            own = [f", at {Path(file).name}:{line}" for file, line in frames if file in self.files]
            place = own[-1] if own else ""
            raise FailedCallError(f"{self} failed {action}{place}: {last_line(error)}") from error
