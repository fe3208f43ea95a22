"""Adapts TFX's stock components to Headrace's examples and models."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import tensorflow_model_analysis as tfma
from google.protobuf import json_format
from tfx.dsl.components.base.base_component import BaseComponent
from tfx.proto.bulk_inferrer_pb2 import ModelSpec
from tfx.types import Artifact, Channel

# The components are recognised by their packages' names, because importing them takes seconds.
_BULK_INFERRER = "tfx.components.bulk_inferrer"
_EVALUATOR = "tfx.components.evaluator"
_READERS_OF_RECORDS = (
    _BULK_INFERRER,
    _EVALUATOR,
    "tfx.components.infra_validator",
    "tfx.components.trainer",
    "tfx.components.transform",
    "tfx.components.tuner",
)


def adapt(component: BaseComponent, channels: Mapping[str, Channel], label: str | None) -> None:
    """Gives a stock component examples that it can read, and defaults for settings left unset."""
    inputs, properties = component.spec.inputs, component.exec_properties
    is_given_parquet = inputs.get("examples") is channels["examples"]
    if properties.get("run_fn") == "trainer_module.run_fn.run_fn":  # It reads the Parquet itself.
        return
    if is_given_parquet and _is_from(type(component), *_READERS_OF_RECORDS):
        inputs["examples"] = channels["tf_examples"]
    if is_given_parquet and _is_from(type(component), "tfx.components.statistics_gen"):
        inputs["examples"] = channels["list_examples"]
    if inputs.get("model") is not channels["model"]:
        return
    if _is_from(type(component), _BULK_INFERRER):
        spec = json_format.Parse(properties.get("model_spec") or "{}", ModelSpec())
        spec.model_signature_name[:] = spec.model_signature_name[:] or ["bulk_inference"]
        properties["model_spec"] = json_format.MessageToJson(spec)
    if _is_from(type(component), _EVALUATOR) and inputs.get("baseline_model") is None:
        inputs["baseline_model"] = channels["live_model"]
    if _is_from(type(component), _EVALUATOR) and properties.get("eval_config"):
        settings = json_format.Parse(properties["eval_config"], tfma.EvalConfig())
        for spec in settings.model_specs or [settings.model_specs.add()]:
            spec.signature_name = spec.signature_name or "examples"
            if label and not (spec.label_key or spec.label_keys):
                spec.label_key = label
        properties["eval_config"] = json_format.MessageToJson(settings)


def bless_if_unjudged(executor: type, outputs: Mapping[str, Sequence[Artifact]]) -> None:
    """Fills in the blessing that a stock Evaluator leaves blank when it has no thresholds."""
    for blessing in outputs.get("blessing", []) if _is_from(executor, _EVALUATOR) else []:
        if not blessing.has_custom_property("blessed"):
            blessing.set_int_custom_property("blessed", 1)
            Path(blessing.uri, "BLESSED").touch()


def _is_from(kind: type, *packages: str) -> bool:
    return any(base.__module__.startswith(packages) for base in kind.__mro__)
