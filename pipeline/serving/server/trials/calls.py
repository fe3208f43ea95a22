"""One request during a trial: which model answers each of its rows, and where they are logged."""

import logging
import pickle
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pipeline.data.row_ids import row_ids
from pipeline.serving.server.rows import as_texts
from pipeline.serving.server.servable import Piece, Scored
from pipeline.serving.server.trials.lanes import Task
from pipeline.serving.server.trials.running import RunningTrial
from pipeline.serving.trial import mixed
from trainer_module.metrics.base import Outputs

_BYTES_A_TASK = 4000
_PLAIN_ID = re.compile(r"[\w-]+", re.ASCII)


class Mixed(NamedTuple):
    """The answer for a piece of which the candidate answers some rows."""

    outputs: Outputs
    by_candidate: np.ndarray


class _Held(NamedTuple):
    task: Task
    scored: Scored
    chosen: np.ndarray


class TrialCall:
    """The live model scores every row first, so it alone decides what is bad input."""

    def __init__(self, running: RunningTrial, is_plain: bool) -> None:
        """Only a request for plain rows can be answered by the candidate."""
        self.run, self._running = running.trial.run, running
        self._may_answer, self._pieces = is_plain and running.may_answer, 0
        self._held: dict[int, _Held] = {}

    def add(self, piece: Piece, outputs: Outputs, scored: Scored, seconds: float) -> None:
        """Takes each piece that the live model has scored, in order, from any thread."""
        running, self._pieces = self._running, self._pieces + 1
        try:
            rows = pickle.dumps(piece.request.part(piece.start, piece.stop))
            size, log = len(rows) + scored.size + _BYTES_A_TASK, partial(running.log, scored)
            task = Task(rows, scored.rows, size, scored.outputs, seconds, log)
            if self._may_answer and running.id_fields:
                columns = {name: scored.given[name] for name in running.id_fields}
                if (chosen := running.trial.chooses_rows(columns, ids_in)).any():
                    self._held[self._pieces - 1] = _Held(
                        task._replace(live=outputs), scored, chosen
                    )
                    return
            running.score_later(task)
        except Exception:
            logging.exception("A request takes no part in the trial")
            running.count("dropped", scored.rows)
        running.live.log(scored)

    async def answers(self) -> dict[int, Mixed]:
        """Returns the pieces in which the candidate answers, by their number, and logs them.

        If it fails on any piece, the live model answers the whole request.
        """
        running, replies, found = self._running, {}, {}
        for number, (task, _, _) in self._held.items():
            if running.may_answer:
                replies[number] = await running.score_now(task)
                if replies[number] is None:
                    break
        is_whole = running.may_answer and all(map(replies.get, self._held))
        for number, (task, scored, chosen) in self._held.items():
            if (reply := replies.get(number)) and is_whole:
                found[number] = Mixed(mixed(task.live, reply.outputs, chosen), chosen)
                running.log(scored, reply, chosen)
                running.count("answered", int(chosen.sum()))
                if not chosen.all():
                    running.live.log(scored.at(np.flatnonzero(~chosen)))
                continue
            running.live.log(scored)
            if number in replies:
                running.log(scored, reply)
            else:
                running.score_later(task._replace(live=scored.outputs))
        return found


def ids_in(given: Mapping[str, Sequence[Any]]) -> list[str | None]:
    """Returns the ids as the log has them. Most need no Arrow, which costs much on one row."""
    columns = [given[name] for name in sorted(given)]
    if all(
        type(value) is int or (type(value) is str and _PLAIN_ID.fullmatch(value))
        for column in columns
        for value in column
    ):
        return ["|".join(map(str, parts)) for parts in zip(*columns, strict=True)]
    return row_ids({name: as_texts(list(own)) for name, own in given.items()}).to_pylist()
