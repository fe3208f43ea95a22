"""The candidate as it runs in its own process, where it is asked as the live model was."""

import pickle
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pipeline.registry.staging import StagedModel
from pipeline.serving.image_log import outputs_to_log
from pipeline.serving.server.metrics import Metrics
from pipeline.serving.server.servable import Observers, Piece, Servable
from pipeline.serving.side_process import cause_of
from trainer_module.export.runtime import RefusedInputError
from trainer_module.metrics.base import Outputs


class Reply(NamedTuple):
    outputs: Outputs
    """All outputs if they were asked for, and otherwise the same as `logged`."""
    logged: Outputs


class Failure(NamedTuple):
    cause: str
    is_refusal: bool
    """Whether the input check refused the rows, so that the model never saw them."""


class Candidate:
    def __init__(self, model: StagedModel, live_fields: Collection[str], accept_data: bool) -> None:
        self._servable = Servable(model, Observers(Metrics()), accept_data)
        self._servable.expect(live_fields)

    def __call__(self, call: tuple[Sequence[bytes], bool]) -> list[Reply | Failure]:
        """Takes pickled requests, and whether all outputs are wanted. Replies to each request."""
        pickled, in_full = call
        requests = map(pickle.loads, pickled)
        return self._replies([Piece(own, 0, own.count) for own in requests], in_full)

    def _replies(self, pieces: Sequence[Piece], in_full: bool) -> list[Reply | Failure]:
        try:
            answers = self._servable.answer(pieces)
        except Exception as error:
            if half := len(pieces) // 2:
                return self._replies(pieces[:half], in_full) + self._replies(pieces[half:], in_full)
            return [Failure(cause_of(error), False)]
        return [self._reply(answer, in_full) for answer in answers]

    def _reply(self, answer: Outputs | Exception, in_full: bool) -> Reply | Failure:
        if isinstance(answer, Exception):
            return Failure(cause_of(answer), not isinstance(answer.__cause__, RefusedInputError))
        servable = self._servable
        logged = answer if servable.takes_tables else outputs_to_log(answer, servable.label)
        return Reply(answer if in_full else logged, logged)
