"""The one place where an exception or a signal becomes a message and an exit code."""

import errno
import os
import re
import signal
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.cli.terminal import Terminal
from trainer_module.errors import DataError, HeadraceError, Interrupted

INTERRUPTED = "Interrupted. The same command resumes."

_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts")),
    *(
        str(Path(__file__).parents[2] / n)
        for n in ("pipeline/", "trainer_module/", "beam_runner.py")
    ),
)
_FRAME = re.compile(r'File "(/[^"]+)", line (\d+), in (\S+)')


def exit_on_signals(terminal: Terminal) -> None:
    """Everything is written whole or not at all, so there is nothing to tidy up first.

    The training loop holds a signal back until it has saved.
    """

    def stop(number: int, _frame: object) -> None:
        terminal.clear()
        terminal.say(INTERRUPTED)
        os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)


def report(error: BaseException, terminal: Terminal) -> int:
    terminal.clear()
    if isinstance(error, Interrupted):
        terminal.say(INTERRUPTED)
        return error.exit_code
    if not isinstance(error, DataError) and (cause := _lack_of_room(error, terminal.log_path)):
        terminal.say(
            f"There is no room to write: {cause}. Free some, and run the same command again."
        )
        return 1
    if isinstance(error, HeadraceError):
        terminal.say(str(error))
        return error.exit_code

    if terminal.log_path is None:
        terminal.log_to(Path(tempfile.mkdtemp(prefix="headrace-"), "error.log"))
    with suppress(OSError):
        traceback.print_exception(error, file=sys.stderr)
    if frames := _user_frames(error):
        terminal.say("Your task raised an exception:")
        terminal.say("".join(traceback.format_list(frames)) + _last_line(error))
    else:
        terminal.say(f"Headrace failed: {_last_line(error)}")
    terminal.say(f"The whole traceback is in {terminal.log_path}.")
    return 1


def _lack_of_room(error: BaseException, log: Path | None) -> str | None:
    """SQLite and TensorFlow do not always say so, and a trial write beside the log then tells."""
    told = "".join(map(str, _chain(error)))
    try:
        if log:
            with tempfile.TemporaryFile(dir=log.parent, buffering=0) as trial:
                trial.write(bytes(2**16))
    except OSError as refusal:
        told += str(refusal)
    causes = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
    is_full = "database or disk is full" in told
    return next(
        (cause for cause in causes if cause in told), "The disk is full" if is_full else None
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """TensorFlow and Keras move frames into a message or a cause, so all of those are searched."""
    text = "".join(traceback.format_exception(error))
    places = [(file, int(line), name) for file, line, name in _FRAME.findall(text)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno or 1, "<module>"))
    return [
        traceback.FrameSummary(*place)
        for place in dict.fromkeys(places)
        if not place[0].startswith(_LIBRARY_FOLDERS)
        and "__autograph_generated" not in place[0]
        and Path(place[0]).is_file()
    ]


def _last_line(error: BaseException) -> str:
    text = re.sub(r"\x1b\[\d+m", "", str(error)).strip()
    if text.startswith("in user code:"):  # Autograph puts its own traceback first.
        return re.split(r"\n\n {4}(?=\w+: )", text, maxsplit=1)[-1]
    return f"{type(error).__name__}: {text[:2000]}"
