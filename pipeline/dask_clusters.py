"""The connection to a Dask scheduler. Dask is an extra, so only a run on it imports this."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from pipeline.config.deployment import Beam
from trainer_module.errors import ConfigError, HeadraceError

try:
    import distributed
except ImportError:
    raise ConfigError('DaskRunner needs: pip install "headrace[dask]"') from None

_SECONDS_TO_CONNECT = "10"
_SECONDS_WITHOUT_WORKERS = 300
_SECONDS_BETWEEN_LOOKS = 10


@contextmanager
def dask_client(settings: Beam) -> Iterator[distributed.Client]:
    options = {name: values[0] for name, values in settings.options.items()}
    address, file = options.get("dask_client_address"), options.get("dask_scheduler_file")
    name = f"the Dask scheduler {f'at {address}' if address else f'of {file}'}"
    timeout = options.get("dask_connection_timeout", _SECONDS_TO_CONNECT)
    try:
        client = distributed.Client(
            address, scheduler_file=file, timeout=timeout, set_as_default=False, name="headrace"
        )
    except (OSError, ValueError) as error:
        raise HeadraceError(f"Cannot reach {name}: {error}") from None
    try:
        with client:
            yield client
    except distributed.KilledWorker as error:
        advice = "They may need more memory."
        raise HeadraceError(f"A task killed one worker after another. {advice}") from error
    except (CancelledError, distributed.comm.CommClosedError) as error:
        raise HeadraceError(f"The connection to {name} was lost.") from error


def result_of(future: distributed.Future) -> Any:
    """Dask itself would wait for ever on a cluster whose workers have all gone."""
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
