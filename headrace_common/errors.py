"""The failures that Headrace expects. Each has an exit code and is shown without a traceback."""

import difflib
from collections.abc import Iterable

MOST_PROBLEMS = 50
"""How many wrong settings one message lists."""


class HeadraceError(Exception):
    """The base of all failures that Headrace expects. Its message is written for the user."""

    exit_code = 1


class ConfigError(HeadraceError):
    """The config or the arguments are wrong."""

    exit_code = 2


class SettingError(ConfigError):
    """One setting is wrong. The command line adds the file and line that it stands on."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class SettingErrors(ConfigError):  # noqa: N818
    """Several wrong settings, to be reported together."""

    def __init__(self, problems: list[SettingError]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems


class DataError(HeadraceError):
    """The data was refused."""

    exit_code = 3


class DivergedError(HeadraceError):
    """The loss or the weights stopped being finite."""


class UserCodeError(HeadraceError):
    """A user's task or component raised an exception. The message has its file and line."""


class Interrupted(BaseException):
    """A signal ended the run. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """Returns a sentence that names the nearest choice, or lists the choices if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(wrong.lower(), by_lower_case, n=1):
        return f'Did you mean "{by_lower_case[nearest[0]]}"?'
    if not by_lower_case:
        return "There are none to choose from."
    return f"Choose from: {listing(by_lower_case.values(), most=20)}."


def listing(items: Iterable[str], most: int = 5) -> str:
    names = list(items)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def shortened(text: str, most: int) -> str:
    """Cuts out the middle of a text that has more than `most` characters."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
