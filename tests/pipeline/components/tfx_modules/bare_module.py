"""A module that exports its model with no signature, and keeps the columns' names in Transform."""

import keras
import tensorflow as tf
import tensorflow_transform as tft
from tfx_bsl.public import tfxio


def preprocessing_fn(inputs):
    assert inputs["visits"].dtype == tf.float32  # The curated schema says so.
    return {"spend": -tft.scale_to_z_score(inputs["spend"]), "churn": inputs["churn"]}


def run_fn(fn_args):
    schema = tft.TFTransformOutput(fn_args.transform_output).transformed_metadata.schema
    options = tfxio.TensorFlowDatasetOptions(batch_size=32, label_key="churn")
    batches = fn_args.data_accessor.tf_dataset_factory(fn_args.train_files, options, schema)
    spend = keras.Input((1,), name="spend")
    model = keras.Model({"spend": spend}, keras.layers.Dense(1, "sigmoid")(spend))
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    model.fit(batches, steps_per_epoch=fn_args.train_steps)
    model.export(fn_args.serving_model_dir)
