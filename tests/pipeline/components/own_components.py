"""A user's file of components."""

import os
from pathlib import Path

import apache_beam as beam
import tensorflow_model_analysis as tfma
from tensorflow_model_analysis.proto.config_pb2 import BinarizationOptions
from tfx import v1 as tfx
from tfx.dsl.component.experimental.annotations import (
    BeamComponentParameter,
    InputArtifact,
    OutputArtifact,
    Parameter,
)
from tfx.dsl.components.base import base_component, base_executor, executor_spec
from tfx.types import Channel, ComponentSpec, standard_artifacts
from tfx.types.component_spec import ChannelParameter
from tfx.types.standard_artifacts import Model, ModelBlessing, PushedModel


@tfx.dsl.components.component
def Audit(  # noqa: N802
    model: InputArtifact[Model], blessing: OutputArtifact[ModelBlessing], auditor: Parameter[str]
):
    if os.environ.get("AUDIT") == "crash":
        raise LookupError("no auditor is in")
    is_whole = Path(model.uri, "Format-Serving/saved_model.pb").exists()
    blessing.set_int_custom_property("blessed", int(is_whole and os.environ.get("AUDIT") != "no"))
    blessing.set_string_custom_property("reason", f"{auditor} said no")


@tfx.dsl.components.component
def Announce(pushed_model: InputArtifact[PushedModel]):  # noqa: N802
    if pushed_model.get_int_custom_property("pushed") and (file := os.environ.get("ANNOUNCE")):
        Path(file).write_text(pushed_model.get_string_custom_property("pushed_version"))


@tfx.dsl.components.component(use_beam=True)
def Totals(  # noqa: N802
    totals: OutputArtifact[standard_artifacts.ExternalArtifact],
    beam_pipeline: BeamComponentParameter[beam.Pipeline] = None,
):
    with beam_pipeline as pipeline:
        _ = (
            pipeline
            | beam.Create([(1, 3), (100, 25)])
            | beam.MapTuple(lambda amount, at: beam.window.TimestampedValue(("a", amount), at))
            | beam.WindowInto(beam.window.FixedWindows(10))
            | beam.CombinePerKey(sum)
            | beam.Values()
            | beam.io.WriteToText(f"{totals.uri}/totals", shard_name_template="")
        )


class SmokeSpec(ComponentSpec):
    PARAMETERS = {}
    INPUTS = {"model": ChannelParameter(type=Model)}
    OUTPUTS = {"blessing": ChannelParameter(type=standard_artifacts.InfraBlessing)}


class SmokeExecutor(base_executor.BaseExecutor):
    def Do(self, inputs, outputs, properties):  # noqa: N802
        outputs["blessing"][0].set_int_custom_property("blessed", int("SMOKE" not in os.environ))


class Smoke(base_component.BaseComponent):
    SPEC_CLASS = SmokeSpec
    EXECUTOR_SPEC = executor_spec.ExecutorClassSpec(SmokeExecutor)

    def __init__(self, model):
        blessing = Channel(type=standard_artifacts.InfraBlessing)
        super().__init__(SmokeSpec(model=model, blessing=blessing))


def own(channels):
    return [
        Audit(model=channels["model"], auditor="legal"),
        Smoke(channels.model),
        Announce(pushed_model=channels["pushed_model"]),
    ]


def stock(channels):
    examples, model = channels["examples"], channels["model"]
    statistics = tfx.components.StatisticsGen(examples=examples)
    settings = tfma.EvalConfig(
        model_specs=[tfma.ModelSpec(prediction_key="probabilities")],
        metrics_specs=tfma.metrics.specs_from_metrics(
            [tfma.metrics.ExampleCount(), tfma.metrics.AUC()],
            binarize=BinarizationOptions(class_ids={"values": [1]}),
        ),
        slicing_specs=[tfma.SlicingSpec(), tfma.SlicingSpec(feature_keys=["plan"])],
    )
    return [
        Totals(),
        statistics,
        tfx.components.ExampleValidator(statistics.outputs["statistics"], channels["schema"]),
        tfx.components.ExampleValidator(channels["statistics"], channels["schema"]),
        tfx.components.BulkInferrer(examples, model, model_blessing=channels["blessing"]),
        tfx.components.Evaluator(examples, model, eval_config=settings, example_splits=["test"]),
    ]


def stricter(channels):
    """An Evaluator that wants more than the live model has."""
    gain = tfma.GenericChangeThreshold(
        direction=tfma.MetricDirection.HIGHER_IS_BETTER, absolute={"value": 0.2}
    )
    auc = tfma.MetricConfig(class_name="AUC", threshold={"change_threshold": gain})
    settings = tfma.EvalConfig(
        model_specs=[tfma.ModelSpec(prediction_key="probabilities")],
        metrics_specs=[{"metrics": [auc], "binarize": {"class_ids": {"values": [1]}}}],
    )
    return [tfx.components.Evaluator(channels["examples"], channels["model"], eval_config=settings)]


def misspelt(channels):
    return [Smoke(channels["modle"])]


def forgetful(channels):
    Smoke(channels["model"])
