"""The methods of `Project` that make predictions, serve them and monitor them."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.parquet as pq

from pipeline.project import monitoring, searching
from pipeline.project.api import frames
from pipeline.project.api.arguments import optional_text
from pipeline.project.api.base import ProjectBase
from pipeline.project.api.calls import call
from pipeline.project.api.frames import Frame
from pipeline.project.api.loading import PathLike
from pipeline.project.api.serving_methods import ServingMethods
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.monitoring import Monitoring

if TYPE_CHECKING:
    import pandas as pd


class PredictionMethods(ProjectBase, ServingMethods):
    _loaded: LoadedConfig

    def neighbours(
        self,
        images: PathLike,
        *,
        among: PathLike | None = None,
        count: int = 5,
        version: int | str | None = None,
        run: str | None = None,
    ) -> "pd.DataFrame":
        """Finds the images that an embedding model takes to be most like the given ones.

        Args:
            images: An image, a folder or a glob.
            among: The images to search. The default is the model's training images.
            count: How many neighbours each image gets, up to 1,000.
            version: The number of a version to use instead of the live one.
            run: The id of a run whose model to use, even if the gate rejected it.

        Returns:
            A pandas DataFrame with `file`, `rank`, `neighbour` and their cosine `similarity`.

        Raises:
            ConfigError: If the model makes no embeddings, or its training images are gone.
            DataError: If an image cannot be read.
        """
        with tempfile.TemporaryDirectory() as scratch:
            made = os.path.join(scratch, "neighbours.parquet")
            given = os.fspath(images), made, optional_text(among), count, optional_text(version)
            call(self._display(), searching.neighbours, self._loaded, *given, run)
            return pq.read_table(made).to_pandas()

    def monitor(self, labels: Frame | PathLike | None = None, *, act: bool = False) -> Monitoring:
        """Joins the logged predictions with their true labels, and checks the live model.

        Args:
            labels: Files, a query or a table in memory, with the columns of `monitor.id` and the
                label. The default is `monitor.labels` or `monitor.labels_query`.
            act: Whether to promote or withdraw a candidate whose trial is decided, and to roll back
                after an alert if the labels show that the earlier version is better.

        Returns:
            A `Monitoring`, with the real `metrics`, any `alerts` and `trial`, and the `action` that
            was taken.

        Raises:
            ConfigError: If the config has no `monitor` block, or no model is live.
            DataError: If the labels cannot be joined with the predictions.
        """
        with tempfile.TemporaryDirectory() as scratch:
            given = frames.keep(labels, Path(scratch)) if frames.is_frame(labels) else labels
            source = optional_text(given)
            return call(self._display(), monitoring.monitor, self._loaded, source, act)
