"""The `submitted` block of the config, which `headrace submit` fills in from its arguments."""

from typing import Literal

from headrace_common.base_models import ConfigPath, Settings

SeenOrNot = Literal["unseen", "seen"]


class Submission(Settings):
    model: ConfigPath
    """An ONNX file, a SavedModel, or a serving folder whose highest number is the SavedModel."""
    test_rows: SeenOrNot | None = None
    """States whether the model has learned from the test rows. It is not needed if they are in
    files of their own. A model that has `seen` them can only become the first version."""
