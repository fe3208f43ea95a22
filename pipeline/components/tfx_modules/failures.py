"""Describes an exception of a module by the user's own lines, and says what may have caused it."""

import re
import traceback
from dataclasses import dataclass

from headrace_common.errors import HeadraceError, UserCodeError, shortened
from headrace_common.user_code import last_line, user_traceback

_KERAS_FRAME = re.compile(r'File "[^"]*/(tf_)?keras(_tuner)?/')
_OF_A_CHANGED_LIBRARY = (AttributeError, ImportError, TypeError)
_NOISE = re.compile(
    r" ?\[while running '.*?'\]|\{\{function_node [^}]*\}\} ?|\s*\[\[.*?\]\]"
    r"| ?\[Op:\w+\]( name: ?)?"
)
_GRAPH_TRACEBACK = re.compile(
    r"Graph execution error:\n+|Detected at node .*defined at.*\n|<stack traces unavailable>\s+"
    r'|^ *File ".*", line \d+, in .*\n+',
    re.MULTILINE,
)
_QUOTED_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(  .*\n)+")
_AROUND_A_TRANSFORM = re.compile(
    r'An error occurred while trying to apply the transformation: "|"\.\s+Batch instances: .*|'
    r"Exception encountered when calling layer '\w+' \(type TransformFeaturesLayer\)\.\s*"
    r"|Call arguments received by layer '\w+' \(type TransformFeaturesLayer\).*",
    re.DOTALL,
)
_PLACE = re.compile(r'File "[^"]+", line \d+,')
_NODE = re.compile(r"\{\{node ([^}]+)\}\}")


@dataclass(frozen=True)
class Failure:
    """An exception in the modules' process, in a form that any process can unpickle."""

    cause: str
    """The exception's type and message."""
    lines: str = ""
    """The frames of the traceback that lie in the user's files."""
    is_in_keras: bool = False
    """Whether Keras is in the traceback or in the message."""
    is_the_users_own: bool = True
    """Whether the user's own line raised it, in a way that no version of a library can explain."""
    operation: str = ""
    """The name of the graph's operation that failed, if one did."""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        trace, lines = "".join(traceback.format_exception(error)), user_traceback(error)
        # AutoGraph and KerasTuner put the innermost frames in the message, which comes last.
        is_on_own_line = _PLACE.findall(trace)[-1] in lines
        cause, node = _cause_of(error), _NODE.search(str(error))
        return cls(
            cause,
            lines,
            is_in_keras=bool(_KERAS_FRAME.search(trace)) or "keras" in cause.lower(),
            is_the_users_own=is_on_own_line and not isinstance(error, _OF_A_CHANGED_LIBRARY),
            operation=node[1] if node else "",
        )

    def __str__(self) -> str:
        return self.lines + self.cause


class ModuleError(UserCodeError):
    """A call in the modules' process has failed.

    Args:
        what: The call, such as "run_fn in trainer.py".
        failure: The exception there.
        advice: Sentences to follow the exception.
    """

    def __init__(self, what: str, failure: Failure, *advice: str) -> None:
        super().__init__(what, failure, *advice)
        self.what, self.failure, self.advice = what, failure, advice

    def with_advice(self, sentence: str) -> "ModuleError":
        return ModuleError(self.what, self.failure, *self.advice, sentence)

    def __str__(self) -> str:
        return "\n".join([f"{self.what} failed:", str(self.failure), *self.advice])


def without_step(error: HeadraceError) -> HeadraceError:
    """Removes the name of the step, which Beam adds to an error that passes through it."""
    message = str(error).partition(" [while running")[0]
    return error if message == str(error) else type(error)(message)


def _cause_of(error: BaseException) -> str:
    """Leaves out the tracebacks and node names that TensorFlow and Beam put in a message."""
    text = _AROUND_A_TRANSFORM.sub("", _QUOTED_TRACEBACK.sub("", str(error)))
    if text != str(error) or "Graph execution error" in text:
        text = re.sub(r"\x1b\[\d+m", "", _GRAPH_TRACEBACK.sub("", text)).strip()
        cause = f"{type(error).__name__}: {shortened(text, 2_000)}"
    else:
        cause = last_line(error)
    return _NOISE.sub("", cause).strip()
