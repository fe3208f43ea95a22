"""The `tabular` task."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data.dataset import Column, Dataset
from trainer_module.data.tensors import RowNames, Tensors
from trainer_module.metrics.objectives import quantile_name
from trainer_module.tasks.supervised import SupervisedTask
from trainer_module.tasks.tabular.features import Features
from trainer_module.tasks.tabular.model import (
    ColumnGates,
    NumberEmbedding,
    TabularModel,
    TokenEmbedding,
)
from trainer_module.tasks.tabular.objectives import Goal, NumberObjective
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
    """Predicts a class or a number from the columns of a table.

    A preprocessed batch has "label" and "weight", and what `encode_numbers` and `encode_tokens`
    return for the kinds of column that the table has.
    """

    settings_type = TabularSettings
    settings: TabularSettings
    inference_batch_size = 2048
    _traced: Dataset | None = None

    def __init__(self, settings: TabularSettings, dataset: Dataset) -> None:
        super().__init__(settings, dataset)
        self._objective = NumberObjective(
            settings.objective or "squared", settings.quantiles, self.label
        )
        self.output_size += len(settings.quantiles)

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

    def preprocess_label(self, columns: Tensors) -> Tensors:
        encoded = super().preprocess_label(columns)
        if offset := self.dataset.column(self.label.name).offset:
            centred = columns[self.label.name] - (self.label.mean - offset)
            encoded["label"] = centred / self.label.deviation
        return encoded | (
            {} if self.classes else self._objective.target(columns[self.label.name] + offset)
        )

    def constant_logits(self) -> list[float]:
        return super().constant_logits() if self.classes else self._objective.constant_scores()

    def goals(self) -> list[Goal]:
        """Returns what the trees are fitted for. With two classes, that is the second's logit."""
        if len(self.classes) == 2:
            return [Goal("binary", output=1)]
        return (
            [Goal("multiclass", width=self.output_size)]
            if self.classes
            else self._objective.goals()
        )

    def linear_target(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns what a linear model should fit for these preprocessed rows."""
        target = rows.get("target", rows["label"])
        return np.log((target + 0.1) / 1.1) if self._objective.is_exponential else target

    def from_linear(self, scores: tf.Tensor) -> tf.Tensor:
        """Adds a linear model's scores to the constant predictor's. All quantiles move alike."""
        if self.classes:
            return scores + self.constant_logits()
        return scores + self._objective.constant_scores()

    def loss(self, batch: Tensors, predictions: tf.Tensor) -> tf.Tensor | Tensors:
        if not (self.settings.objective or self.settings.quantiles):
            return super().loss(batch, predictions)
        scores = tf.cast(predictions, tf.float32)
        members = scores[:, None] if scores.shape.rank == 2 else scores
        return batch["weight"] * self._objective.loss(batch, members)

    def build_model(self, analysis: tft.TFTransformOutput) -> keras.Model:
        settings, size = self.settings, self.settings.embedding_size
        count = len(number_names(learned := self.learned_from(analysis)))
        categories, texts = (len(learned.features(kind)) for kind in ("category", "text"))
        numbers = NumberEmbedding(count, settings.bins, size) if count else None
        tokens = None
        if categories or texts:
            vocabulary = analysis.vocabulary_size_by_name(VOCABULARY)
            tokens = TokenEmbedding(vocabulary, categories, texts, settings.max_words, size)
        gates = ColumnGates(count + categories + texts, self.dataset.rows("train"))
        return TabularModel(settings, numbers, tokens, gates, self.constant_logits())

    def outputs(self, batch: Tensors, predictions: tf.Tensor) -> Tensors:
        if not self.classes:
            kind = tf.float64 if self.dataset.column(self.label.name).offset else tf.float32
            return self._objective.outputs(tf.cast(self.pooled(predictions), kind))
        return super().outputs(batch, predictions)

    def row_names(self, model: keras.Model, analysis: tft.TFTransformOutput) -> list[RowNames]:
        if not isinstance(model, TabularModel):
            return super().row_names(model, analysis)
        numbers = number_names(learned := self.learned_from(analysis))
        others = learned.features("category") + learned.features("text")
        columns = numbers + [f"{column.name}:{column.type}" for column in others]
        features = [f"{c}:{i}" for c in columns for i in range(self.settings.embedding_size)]
        outputs = self.classes or [self.label.name, *map(quantile_name, self.settings.quantiles)]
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
