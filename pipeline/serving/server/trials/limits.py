"""The limits past which a canary is withdrawn for its latency or its refusals.

A time is always set against the live model's for the same rows, so a busy machine moves both.
"""

from collections import deque

_LATEST_CALLS, _MOST_SLOW, _MOST_LATE = 10, 7, 2
_LATEST_REQUESTS, _MOST_REFUSED = 100, 4


def patience(live_seconds: float) -> float:
    """Returns how long a request waits for the candidate, before the live model answers it."""
    return 1 + 10 * live_seconds


def hang_limit(live_seconds: float, is_awaited: bool) -> float:
    """Returns the time after which the candidate's process is killed."""
    return (10 if is_awaited else 60) + 20 * live_seconds


class CanaryLimits:
    """Each method takes one observation, and returns the reason to withdraw or ""."""

    def __init__(self) -> None:
        self._slow: deque[bool] = deque(maxlen=_LATEST_CALLS)
        self._late: deque[bool] = deque(maxlen=_LATEST_CALLS)
        self._refused: deque[bool] = deque(maxlen=_LATEST_REQUESTS)

    def timed(self, seconds: float, live_seconds: float) -> str:
        """Counts calls and not requests, because one stall of the machine delays many requests."""
        self._slow.append(seconds > 0.05 + 5 * live_seconds)
        self._late.append(seconds > patience(live_seconds))
        if sum(self._slow) <= _MOST_SLOW and sum(self._late) <= _MOST_LATE:
            return ""
        return (
            f"its latency was too high in {sum(self._slow)} of its last {len(self._slow)} calls, "
            f"lately {1000 * seconds:,.0f} ms against the live model's {1000 * live_seconds:,.0f}"
        )

    def screened(self, is_refused: bool) -> str:
        """One stray value in a field that only the candidate takes does not end a trial."""
        self._refused.append(is_refused)
        if not is_refused or (count := self._refused.count(True)) <= _MOST_REFUSED:
            return ""
        return (
            f"it refused {count} of the last {len(self._refused)} requests, "
            "which the live model answered"
        )
