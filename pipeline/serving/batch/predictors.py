"""Calls a model in this process, or on the workers of a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from headrace_common.locations import portable, resolved
from pipeline.workspace.config.deployment import Beam
from pipeline.workspace.storage.mirror import fetch
from trainer_module.metrics.base import Outputs

_THREADS = 2


class Predictor(NamedTuple):
    predict: Callable[[pa.RecordBatch], Outputs]
    threads: int
    """The number of concurrent calls that keeps it busy."""


@contextmanager
def predictor(folder: Path, beam: Beam) -> Iterator[Predictor]:
    if not beam.is_dask:
        from trainer_module.export.served import ServedModel

        yield Predictor(ServedModel(folder).predict, _THREADS)
        return
    from pipeline.workspace.dask_clusters import dask_client, result_of

    with dask_client(beam) as client:

        def predict(rows: pa.RecordBatch) -> Outputs:
            return result_of(client.submit(_predict, portable(folder), rows, pure=False))

        yield Predictor(predict, sum(client.nthreads().values()) + 1)


def _predict(location: str, rows: pa.RecordBatch) -> Outputs:
    from trainer_module.export.served import ServedModel

    fetch(folder := resolved(location))
    return ServedModel.at(folder).predict(rows)
