"""The methods `predict` and `serve`, which a project and a version by itself both have."""

import dataclasses
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar, overload

import pyarrow.parquet as pq

from headrace_common.errors import ConfigError, DataError
from pipeline.data.kinds import source_type
from pipeline.project import predicting, serving
from pipeline.project.api import frames
from pipeline.project.api.arguments import optional_text, require_among, require_at_least
from pipeline.project.api.calls import call, in_this_process, stream
from pipeline.project.api.frames import Frame
from pipeline.project.api.loading import PathLike
from pipeline.project.display import Display
from pipeline.project.results import Predictions
from pipeline.registry.standalone import StandaloneVersion
from pipeline.serving.server.options import ServerOptions
from pipeline.workspace.config.loader import LoadedConfig

_PREDICT_OPTIONS = ["version", "run", "strict", "accept_data", "with_version", "explain"]
_PREDICT_OPTIONS += ["draw", "min_score"]
_Table = TypeVar("_Table")


class ServingMethods(ABC):
    _loaded: LoadedConfig | StandaloneVersion

    @abstractmethod
    def _display(self) -> Display: ...

    @overload
    def predict(self, data: PathLike, output: PathLike, **options: Any) -> Predictions: ...

    @overload
    def predict(self, data: _Table, **options: Any) -> _Table: ...

    def predict(self, data: Any, output: PathLike | None = None, **options: Any) -> Any:
        """Predicts with the live model, for a table in memory or for files.

        Args:
            data: A pandas or Polars DataFrame or an Arrow table; or a file, folder, glob or query.
            output: The file to write. Give it unless `data` is a table in memory.
            **options: Any of these:
                version: The number of a version to use instead of the live one.
                run: The id of a run whose model to use, even if the gate rejected it.
                strict: Whether to refuse input that is unlike the training data.
                accept_data: Whether to predict even for input that looks broken.
                with_version: Whether to add the column `model_version`.
                explain: Whether to add the main reasons for each prediction. For an image
                    classifier, these are heat maps.
                draw: A new folder for copies of the images, with their boxes, masks or heat maps.
                min_score: The least score of a box. The default is the detector's threshold.

        Returns:
            For a table in memory, a new table of the same kind with `prediction` and, for classes,
            a column `probability_<class>` for each. With tags, `prediction` holds lists. Several
            labels each get `prediction_<label>`. Otherwise `Predictions`, which says what was
            written.

        Raises:
            ConfigError: If there is no such model, or `output` would replace an input.
            DataError: If the input cannot be read, or looks broken.
        """
        for name in options:
            require_among("predict", name, _PREDICT_OPTIONS)
        options["version"] = optional_text(options.get("version"))
        options["draw"] = optional_text(options.get("draw"))
        if frames.is_frame(data) == (output is not None):
            raise ConfigError("Give predict either a table in memory, or files and an output.")
        if output is None:
            return self._predict_frame(data, options)
        source, target = os.fspath(data), os.fspath(output)
        return call(self._display(), predicting.predict, self._loaded, source, target, **options)

    @contextmanager
    def serve(
        self,
        *,
        port: int = 0,
        host: str = "127.0.0.1",
        max_batch: int | None = None,
        max_body_mb: float = 32,
        **options: Any,
    ) -> Iterator[str]:
        """Serves the live model for as long as a `with` block runs.

        Args:
            port: The port of the REST API. The default is any free one.
            host: The address to listen on. Beyond loopback, set `$HEADRACE_TOKEN` or `open`.
            max_batch: The most rows in one call of the model. 1 turns batching off.
            max_body_mb: The size of the largest request that is accepted.
            **options: The other options of `headrace serve`: `memory_mb`, `grpc_port`, `tls_cert`,
                `tls_key`, `workers`, `open` and `accept_data`.

        Yields:
            The model's URL, once the server is ready.

        Raises:
            ConfigError: If there is no live model, or the port cannot be used.

        Example:
            with project.serve() as url:
                requests.post(f"{url}:predict", json={"instances": rows})
        """
        require_at_least(0, port=port, max_body_mb=max_body_mb)
        require_at_least(1, max_batch=1 if max_batch is None else max_batch)
        for name in options:
            require_among("serve", name, [f.name for f in dataclasses.fields(ServerOptions)])
        settings = ServerOptions(host, port, max_batch, max_body_mb, **options)
        with closing(stream(self._display(), serving.serve, self._loaded, settings)) as urls:
            yield next(urls)

    def _predict_frame(self, frame: Frame, options: dict[str, Any]) -> Frame:
        """Predicts in the caller's process, so that only the first call waits for TensorFlow."""
        table = frames.as_arrow(frame)
        if isinstance(self._loaded, StandaloneVersion):
            kind = self._loaded.facts.layout.needs.kind
        else:
            kind = self._loaded.config.task.reads
        if not source_type(kind).has_plain_columns:
            raise ConfigError("This model reads images or sequences. Give files and an output.")
        with tempfile.TemporaryDirectory() as scratch, in_this_process(self._display()):
            given, made = Path(scratch, "table"), Path(scratch, "predictions.parquet")
            frames.write(table, given)
            try:
                predicting.predict(self._loaded, str(given), str(made), **options)
            except DataError as error:
                raise DataError(str(error).replace(f"{scratch}/", "the ")) from None
            predicted = pq.read_table(made)
        return frames.with_columns(
            frame, predicted.select(range(table.num_columns, predicted.num_columns))
        )
