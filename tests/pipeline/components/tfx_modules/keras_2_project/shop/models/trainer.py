"""A `run_fn` for Keras 2, which opens its files itself and returns logits under its own name."""

import json
from pathlib import Path

import tensorflow as tf
import tensorflow_transform as tft
from keras import layers
from keras.utils.vis_utils import plot_model

from shop import features


def _batches(files, graph):
    return tf.data.experimental.make_batched_features_dataset(
        files,
        32,
        graph.transformed_feature_spec(),
        reader=lambda names: tf.data.TFRecordDataset(names, compression_type="GZIP"),
        label_key="label_xf",
    )


def _model(units):
    inputs = {f"{n}_xf": layers.Input((), name=f"{n}_xf") for n in features.NUMBERS}
    columns = [tf.feature_column.numeric_column(name, ()) for name in inputs]
    inputs["plan_xf"] = layers.Input((), name="plan_xf", dtype="int64")
    plans = tf.feature_column.categorical_column_with_identity("plan_xf", 3, 0)
    joined = layers.DenseFeatures([*columns, tf.feature_column.indicator_column(plans)])(inputs)
    return tf.keras.Model(inputs, layers.Dense(2)(layers.Dense(units, "relu")(joined)))


def run_fn(fn_args):
    graph = tft.TFTransformOutput(fn_args.transform_graph_path)
    model = _model(json.loads(Path("sizes.json").read_text())["units"])
    plot_model(model, "model.png")
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(tf.keras.optimizers.Adam(fn_args.custom_config["rate"]), loss)
    model.fit(_batches(fn_args.train_files, graph), steps_per_epoch=fn_args.train_steps)
    given = {"steps": fn_args.train_steps, "rows": fn_args.num_examples["train"]}
    Path("given.json").write_text(json.dumps(given))
    model.transform = graph.transform_features_layer()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="records")])
    def serve(records):
        wanted = {n: own for n, own in graph.raw_feature_spec().items() if n != features.LABEL}
        return {"scores": model(model.transform(tf.io.parse_example(records, wanted)))}

    model.save(fn_args.serving_model_dir, save_format="tf", signatures=serve)
