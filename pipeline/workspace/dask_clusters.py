"""Connects to a Dask scheduler. Dask is an extra, so only a run that uses it imports this."""

import json
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tenacity

from headrace_common.errors import HeadraceError
from headrace_common.extras import missing_extra
from pipeline.workspace.config.deployment import Beam

try:
    import distributed
    from dask.utils import parse_timedelta
except ImportError:
    raise missing_extra("dask", "DaskRunner") from None

_SECONDS_TO_CONNECT = "10"
_SECONDS_WITHOUT_WORKERS = 300
_SECONDS_BETWEEN_LOOKS = 10


@contextmanager
def dask_client(settings: Beam) -> Iterator[distributed.Client]:
    """Yields a client of the scheduler in `beam.options`, and explains Dask's errors."""
    options = {name: values[0] for name, values in settings.options.items()}
    address, file = options.get("dask_client_address"), options.get("dask_scheduler_file")
    name = f"the Dask scheduler {f'at {address}' if address else f'of {file}'}"
    timeout = options.get("dask_connection_timeout", _SECONDS_TO_CONNECT)
    try:
        address = address or _address_in(Path(str(file)), parse_timedelta(timeout))
        client = distributed.Client(address, timeout=timeout, set_as_default=False, name="headrace")
    except (OSError, ValueError) as error:
        raise HeadraceError(f"Cannot reach {name}: {error}") from None
    try:
        with client:
            yield client
    except distributed.KilledWorker as error:
        advice = "Give the workers more memory."
        raise HeadraceError(f"Several Dask workers died on the same task. {advice}") from error
    except (CancelledError, distributed.comm.CommClosedError) as error:
        raise HeadraceError(f"The connection to {name} was lost.") from error


def _address_in(file: Path, seconds: float) -> str:
    """Waits for a scheduler that is starting to write its file. Dask itself would wait for ever."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((FileNotFoundError, json.JSONDecodeError)),
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_fixed(0.1),
        reraise=True,
    )
    advice = "Start `dask scheduler` with --scheduler-file, or correct dask_scheduler_file."
    try:
        return str(retrying(lambda: json.loads(file.read_bytes()))["address"])
    except FileNotFoundError:
        raise ValueError(f"the file did not appear within {seconds:g} s. {advice}") from None
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"the file holds no scheduler's address. {advice}") from None


def result_of(future: distributed.Future) -> Any:
    """Waits for a task's result. Unlike Dask, it gives up on a cluster that has no workers left."""
    while True:
        try:
            future.exception(_SECONDS_BETWEEN_LOOKS)
        except TimeoutError:
            try:
                future.client.wait_for_workers(1, _SECONDS_WITHOUT_WORKERS)
            except TimeoutError:
                address = future.client.scheduler.address
                raise HeadraceError(f"The Dask scheduler at {address} has no workers.") from None
        else:
            return future.result()
