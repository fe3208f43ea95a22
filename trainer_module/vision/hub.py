"""Fetches a pretrained model from huggingface.co, always at one exact revision."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace_common.errors import HeadraceError, SettingError

SCHEME = "hf://"
FOR_FEATURES = "facebook/dinov2-small"
"""The model that `init` picks to describe a whole image."""
FOR_BOXES = "timm/resnet18.a1_in1k"
"""The model that `init` picks for a detector, which needs a pyramid of feature maps."""

_PINNED = {
    FOR_FEATURES: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    FOR_BOXES: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
_FILES = ["*.json", "*.safetensors", "*.weights.h5"]  # None of these can hold code.
_TRY_AGAIN = (408, 429)
_WITHOUT_THE_HUB = (
    "To do without the hub, set task.pretrained to a folder with the model's config.json and "
    "model.safetensors, or train from scratch by removing task.pretrained, task.freeze_backbone "
    "and task.size."
)


class HubUnreachableError(HeadraceError):
    """The model hub did not answer. The config may be right, so a scheduler should retry."""


def revision_of(model: str) -> str:
    """Returns the commit that `hf://owner/name` or `hf://owner/name@revision` stands for.

    Only a branch or a tag needs the hub. If it cannot be reached, its last answer holds.
    """
    import huggingface_hub as hub

    name, revision = _parts(model)
    with _explained(name):
        return hub.resolve_revision(name, revision=revision or _PINNED.get(name)).resolved


def folder_of(model: str) -> str:
    """Returns the model's folder in Hugging Face's cache, and downloads what is missing."""
    import huggingface_hub as hub

    name, revision = _parts(model)[0], revision_of(model)
    with _explained(name), hub.utils.disable_progress_bars():
        return hub.snapshot_download(name, revision=revision, allow_patterns=_FILES)


def _parts(model: str) -> tuple[str, str]:
    name, _, revision = model.removeprefix(SCHEME).partition("@")
    return name, revision


@contextmanager
def _explained(name: str) -> Iterator[None]:
    """Tells a hub that cannot be reached from a name that is wrong."""
    from huggingface_hub import errors

    try:
        yield
    except Exception as error:  # The hub's HTTP client has errors of its own.
        causes: list[BaseException] = [error]
        while causes[-1].__cause__:
            causes.append(causes[-1].__cause__)
        answers = (getattr(cause, "response", None) for cause in causes)
        status = next((answer.status_code for answer in answers if answer is not None), None)
        if any(isinstance(cause, errors.OfflineModeIsEnabled) for cause in causes):
            problem = f"{name} is not in the cache, and HF_HUB_OFFLINE forbids its download."
        elif isinstance(error, errors.HFValidationError):
            problem = f'"{name}" is neither a folder nor a name such as {FOR_FEATURES}.'
        elif status and status < 500 and status not in _TRY_AGAIN:
            problem = f"cannot load {name}: the hub answers with the status {status}."
        else:
            cause = f"it answers with the status {status}" if status else repr(causes[-1])
            raise HubUnreachableError(
                f"Cannot reach the model hub for {name}: {cause}. Try again later, or set "
                f"HF_ENDPOINT to a mirror. {_WITHOUT_THE_HUB}"
            ) from error
        raise SettingError("task.pretrained", f"{problem} {_WITHOUT_THE_HUB}") from error
