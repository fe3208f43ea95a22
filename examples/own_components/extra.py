"""Adds two components to the pipeline: a limit on the model's size, and a stock BulkInferrer.

To use them, put `components: extra.py:components` in a config.
"""

from pathlib import Path

from tfx import v1 as tfx
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.types.standard_artifacts import Model, ModelBlessing


@tfx.dsl.components.component
def SizeLimit(  # noqa: N802
    model: InputArtifact[Model],
    blessing: OutputArtifact[ModelBlessing],
    megabytes: Parameter[float],
) -> None:
    size = sum(file.stat().st_size for file in Path(model.uri).rglob("*")) / 1e6
    blessing.set_int_custom_property("blessed", int(size <= megabytes))
    blessing.set_string_custom_property("reason", f"the model has {size:.1f} MB")


def components(channels):
    """Returns the components to add. `channels` has the outputs of Headrace's stages, by name."""
    return [
        SizeLimit(model=channels["model"], megabytes=50.0),
        tfx.components.BulkInferrer(
            examples=channels["examples"],
            model=channels["model"],
            model_blessing=channels["blessing"],
            data_spec=tfx.proto.DataSpec(example_splits=["test"]),
        ),
    ]
