"""The `tabular` task."""

from collections.abc import Sequence
from pathlib import Path

import keras
import pyarrow as pa
import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.dataset import Column, Dataset
from trainer_module.tasks.tabular.features import Features
from trainer_module.tasks.supervised import SupervisedTask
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
from trainer_module.tensors import RowNames, Tensors

_FEATURES_FILE = "features.json"


class TabularTask(SupervisedTask):
    settings_type = TabularSettings
    settings: TabularSettings
    inference_batch_size = 2048
    _traced: Dataset | None = None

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
        """Only the traced graph knows what a user's function returns, so Transform has noted it."""
        path = Path(analysis.transform_savedmodel_dir).with_name(_FEATURES_FILE)
        return Dataset.read(path) if path.exists() else self.dataset

    def derived_columns(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        return Features(self.settings, self.dataset).derived_from(rows)

    def preprocess_label(self, columns: Tensors) -> Tensors:
        encoded = super().preprocess_label(columns)
        if offset := self.dataset.column(self.label.name).offset:
            centred = columns[self.label.name] - (self.label.mean - offset)
            encoded["label"] = centred / self.label.deviation
        return encoded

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
        outputs = super().outputs(batch, predictions)
        if self.dataset.column(self.label.name).offset:
            standardised = tf.reduce_mean(tf.cast(predictions[..., 0], tf.float64), axis=1)
            outputs["prediction"] = standardised * self.label.deviation + self.label.mean
        return outputs

    def row_names(self, model: keras.Model, analysis: tft.TFTransformOutput) -> list[RowNames]:
        if not isinstance(model, TabularModel):
            return super().row_names(model, analysis)
        numbers = number_names(learned := self.learned_from(analysis))
        others = learned.features("category") + learned.features("text")
        columns = numbers + [f"{column.name}:{column.type}" for column in others]
        features = [f"{c}:{i}" for c in columns for i in range(self.settings.embedding_size)]
        outputs = self.classes or [self.label.name]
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
