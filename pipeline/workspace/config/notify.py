"""The `notify` block of the config."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from headrace_common.base_models import Settings
from pipeline.workspace.config.monitor import KeptFor

Event = Literal[
    "pushed",
    "staged",
    "rejected",
    "refused",
    "failed",
    "alert",
    "rolled_back",
    "stale",
    "decided",
    "promoted",
    "withdrawn",
    "expired",
]


def _as_list(given: object) -> object:
    return [given] if isinstance(given, str) else given


class Notify(Settings):
    events: Annotated[tuple[Event, ...], BeforeValidator(_as_list)] = get_args(Event)
    """The events that are posted to the webhook. The default is all of them."""
    stale_days: KeptFor = 30.0
    """The days after which a live version counts as stale, or a duration such as `3mo`."""
