"""The `tabular` task."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data.dataset import Column, Dataset, Label
from trainer_module.data.tensors import RowNames, Tensors
from trainer_module.tasks.heads.base import Head
from trainer_module.tasks.heads.number import NumberHead
from trainer_module.tasks.supervised import SupervisedTask
from trainer_module.tasks.tabular.features import Features
from trainer_module.tasks.tabular.model import (
    ColumnGates,
    NumberEmbedding,
    TabularModel,
    TokenEmbedding,
)
from trainer_module.tasks.tabular.preprocessing import (
    VOCABULARY,
    encode_numbers,
    encode_tokens,
    number_names,
)
from trainer_module.tasks.tabular.settings import TabularSettings
from trainer_module.train_settings import TrainSettings

_FEATURES_FILE = "features.json"


class TabularTask(SupervisedTask):
    """Predicts classes or numbers from the columns of a table.

    A preprocessed batch has "label" and "weight", and what `encode_numbers` and `encode_tokens`
    return for the kinds of column that the table has.
    """

    settings_type = TabularSettings
    settings: TabularSettings
    inference_batch_size = 2048
    _traced: Dataset | None = None

    def number_head(self, label: Label) -> Head:
        offset = next((c.offset for c in self.dataset.columns if c.name == label.name), 0.0)
        settings = self.settings
        return NumberHead(
            label, offset, settings.objective, settings.quantiles, self.dataset.weight
        )

    def learners(self, train: TrainSettings, analysis: tft.TFTransformOutput) -> Sequence[str]:
        if self.settings.learners:
            return self.settings.learners
        # Trees ignore these settings, so blending them in would defeat their purpose.
        is_steered = train.init_from or train.loss or train.sources != "pooled"
        if is_steered or train.device == "multi_worker" or self.settings.type != "tabular":
            return ["network"]
        learned = self.learned_from(analysis)
        return ["trees"] if learned.features() == learned.features("text") else ["trees", "network"]

    def preprocess(self, columns: Tensors) -> Tensors:
        cells, self._traced = Features(self.settings, self.dataset).computed(columns)
        return {
            **encode_numbers(cells, self._traced),
            **encode_tokens(cells, self._traced, self.settings),
            **self.preprocess_label(columns),
        }

    def after_analysis(self, transform_graph: Path) -> Sequence[Column]:
        if self._traced is None:
            return super().after_analysis(transform_graph)
        self._traced.write(transform_graph / _FEATURES_FILE)
        return self._traced.features()

    def learned_from(self, analysis: tft.TFTransformOutput) -> Dataset:
        """Returns the features that Transform recorded, with derived ones and the user's own."""
        path = Path(analysis.transform_savedmodel_dir).with_name(_FEATURES_FILE)
        return Dataset.read(path) if path.exists() else self.dataset

    def derived_columns(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        return Features(self.settings, self.dataset).derived_from(rows)

    def linear_target(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns what a linear model should fit for these preprocessed rows."""
        return self.head.linear_target(rows)

    def from_linear(self, scores: tf.Tensor) -> tf.Tensor:
        """Turns a linear model's scores, one for each column of its target, into the task's."""
        return self.head.from_linear(scores)

    def build_model(self, analysis: tft.TFTransformOutput) -> keras.Model:
        settings, size = self.settings, self.settings.embedding_size
        count = len(number_names(learned := self.learned_from(analysis)))
        categories, texts = (len(learned.features(kind)) for kind in ("category", "text"))
        numbers = NumberEmbedding(count, settings.bins, size) if count else None
        tokens = None
        if categories or texts:
            vocabulary = analysis.vocabulary_size_by_name(VOCABULARY)
            tokens = TokenEmbedding(vocabulary, categories, texts, settings.max_words, size)
        gates = ColumnGates(
            count + categories + texts, self.dataset.rows("train"), self.is_split_by_time
        )
        return TabularModel(settings, numbers, tokens, gates, self.constant_logits())

    def row_names(self, model: keras.Model, analysis: tft.TFTransformOutput) -> list[RowNames]:
        if not isinstance(model, TabularModel):
            return super().row_names(model, analysis)
        numbers = number_names(learned := self.learned_from(analysis))
        others = learned.features("category") + learned.features("text")
        columns = numbers + [f"{column.name}:{column.type}" for column in others]
        features = [f"{c}:{i}" for c in columns for i in range(self.settings.embedding_size)]
        outputs = self.head.score_names()
        named = [
            RowNames(model.gates.logs, 0, columns),
            RowNames(model.hidden[0].kernel, 0, features),
            RowNames(model.head.kernel, 1, outputs),
            RowNames(model.head.bias, 0, outputs),
        ]
        if model.numbers is not None:
            named += [RowNames(weight, 0, numbers) for weight in model.numbers.weights]
        if model.tokens is not None:
            words = [
                word.decode(errors="replace") for word in analysis.vocabulary_by_name(VOCABULARY)
            ]
            named.append(RowNames(model.tokens.table, 0, ["", *words]))
        return named
