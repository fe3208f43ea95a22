"""Tells a model hub that cannot be reached from a model name that is wrong."""

from headrace_common.errors import HeadraceError, SettingError

_HUB_SCHEME = "hf://"
_TRY_AGAIN = (408, 429)


class HubUnreachableError(HeadraceError):
    """The model hub did not answer. The config may be right, so a scheduler should retry."""


def require_reachable_hub(preset: str, failure: Exception) -> None:
    """Raises if the hub caused the failure, which KerasHub reports as a missing file."""
    if not preset.startswith(_HUB_SCHEME):
        return
    import huggingface_hub as hub

    name = preset.removeprefix(_HUB_SCHEME)
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json"))
    except hub.errors.HFValidationError:
        return
    except hub.errors.OfflineModeIsEnabled:
        problem = f"{name} is not fully cached, and HF_HUB_OFFLINE forbids its download."
        raise SettingError("task.pretrained", problem) from failure
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status and status < 500 and status not in _TRY_AGAIN:
            return
        cause = f"it answers with the status {status}" if status else str(error) or repr(error)
        raise HubUnreachableError(
            f"Cannot reach the model hub for {name}: {cause}. Try again later, set HF_ENDPOINT "
            "to a mirror, or set task.pretrained to a folder with a copy of the model."
        ) from failure
