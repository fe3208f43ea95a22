"""Small ONNX files and SavedModels with weights set by hand, and examples to adopt them on."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import customers
from trainer_module.data.dataset import ARROW_TYPES, Column, Dataset, Label, Shard
from trainer_module.signature_settings import SignatureSettings
from trainer_module.task_settings import SupervisedSettings

_TYPES = {"f": "number", "i": "number", "O": "category", "M": "datetime"}
_DTYPES = {"f": "float32", "i": "int64", "O": "string", "M": "string"}


def write_onnx(path, text, **weights):
    """Writes a graph that is given in ONNX's text syntax. `path` is the file, or its folder."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnx.parser")
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3]> model {text}'
    )
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    onnx.save(model, file := path / "model.onnx" if path.is_dir() else path)
    return file


def onnx_churn(path, weight=3.0):
    """Takes `spend` and `visits` side by side, and returns the logit of churn."""
    text = "(float[n, 2] x) => (float[n, 1] logit) { logit = MatMul(x, w) }"
    return write_onnx(path, text, w=[[weight], [0]])


def write_saved_model(folder, function, **specs):
    import tensorflow as tf

    module = tf.Module()
    module.one = tf.Variable(1.0)
    module.serve = tf.function(lambda **inputs: function(module.one, **inputs), autograph=False)
    tf.saved_model.save(module, str(folder), module.serve.get_concrete_function(**specs))
    return folder


def saved_churn(folder, outputs=None, **features):
    """Parses `tf.Example` records, as a TFX module's model does, and returns the logit of churn."""
    import tensorflow as tf

    spec = {"spend": tf.io.FixedLenFeature([1], tf.float32), "plan": tf.io.VarLenFeature(tf.string)}

    def serve(one, records):
        parsed = tf.io.parse_example(records, spec | features)
        plan = parsed["plan"]
        plan = tf.sparse.to_dense(tf.sparse.reset_shape(plan, [plan.dense_shape[0], 1]), "")
        logit = 3 * parsed["spend"] + 2 * tf.cast(plan == "pro", tf.float32) - one
        return outputs(logit, parsed) if outputs else {"output_0": logit}

    return write_saved_model(folder, serve, records=tf.TensorSpec([None], tf.string))


def churn_chances(table):
    """The probabilities that `saved_churn` stands for."""
    return 1 / (1 + np.exp(1 - 3 * table["spend"] - 2 * (table["plan"] == "pro")))


class Trial:
    """Examples of a table whose last column is the label, and an empty folder for a model."""

    def __init__(self, folder, table=None, **updates):
        self.table = table = customers() if table is None else table
        self.examples, self.model = folder, folder / "model"
        self.model.mkdir()
        label, cut = table.columns[-1], len(table) * 2 // 3
        columns = [
            Column(
                name=name, type=_TYPES[kind := table[name].dtype.kind], dtype=_DTYPES[kind]
            ).model_copy(update={"role": "label"} if name == label else updates.get(name, {}))
            for name in table
        ]
        self.rows = pa.record_batch(
            {c.name: pa.array(table[c.name]).cast(ARROW_TYPES[c.type]) for c in columns}
        )
        shards = []
        for split, rows in (("train", self.rows[:cut]), ("eval", self.rows[cut:])):
            pq.write_table(pa.table(rows), folder / split)
            shards.append(Shard(split=split, source="data", file=split, rows=len(rows)))
        counts = table[label].value_counts().sort_index() if columns[-1].type == "category" else {}
        known = Label(name=label, class_counts=dict(counts))
        self.dataset = Dataset(columns=columns, label=known, shards=shards)

    def adopt(self, feature_types=None, known=None, **signature):
        """Adopts the model, and returns its outputs for the whole table."""
        from trainer_module.export.outside.adoption import adopt
        from trainer_module.export.served import ServedModel
        from trainer_module.tasks.external import ExternalTask

        task, settings = (
            ExternalTask(SupervisedSettings(), self.dataset),
            SignatureSettings(**signature),
        )
        self.adopted = adopt(self.model, self.examples, task, settings, feature_types, known)
        self.served = ServedModel(self.model)
        return self.served.predict(self.rows)
