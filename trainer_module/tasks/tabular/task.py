"""The `tabular` task."""

import keras
import tensorflow as tf
import tensorflow_transform as tft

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


class TabularTask(SupervisedTask):
    settings_type = TabularSettings
    settings: TabularSettings
    inference_batch_size = 2048

    def preprocess(self, columns: Tensors) -> Tensors:
        return {
            **encode_numbers(columns, self.dataset),
            **encode_tokens(columns, self.dataset, self.settings),
            **self.preprocess_label(columns),
        }

    def preprocess_label(self, columns: Tensors) -> Tensors:
        encoded = super().preprocess_label(columns)
        if offset := self.dataset.column(self.label.name).offset:
            centred = columns[self.label.name] - (self.label.mean - offset)
            encoded["label"] = centred / self.label.deviation
        return encoded

    def build_model(self, analysis: tft.TFTransformOutput) -> keras.Model:
        settings, size = self.settings, self.settings.embedding_size
        count = len(number_names(self.dataset))
        categories, texts = (len(self.dataset.features(kind)) for kind in ("category", "text"))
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
        numbers = number_names(self.dataset)
        others = self.dataset.features("category") + self.dataset.features("text")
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
