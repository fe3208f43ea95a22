"""Runs work in a second thread while the caller does its own."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from trainer_module.training.deadline import Deadline

T = TypeVar("T")
_SWITCH_SECONDS = 1e-4
"""A booster needs the GIL several times in a round of a millisecond. By default it would wait five
milliseconds each time that the other thread is tracing a graph."""


@contextmanager
def in_background(work: Callable[[Deadline], T]) -> Iterator[Future[T]]:
    """Starts `work`, and waits for it when the block ends.

    If the block raises an error, the deadline that `work` was given is called off.
    """
    usual, called_off = sys.getswitchinterval(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            yield (future := pool.submit(work, Deadline(called_off=called_off)))
            future.result()
        finally:
            called_off.set()
            sys.setswitchinterval(usual)
