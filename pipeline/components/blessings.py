"""Reads the blessings of a user's components. One that is withheld vetoes the push."""

from collections.abc import Mapping, Sequence

from tfx.types import Artifact

BLESSING_TYPES = ("ModelBlessing", "InfraBlessing")
_PREFIX = "blessing_of-"


def input_name(component: str, output: str) -> str:
    """Returns the name of the Pusher's input for this output of a component."""
    return f"{_PREFIX}{component}-{output}"


def objection(blessing: Artifact) -> str | None:
    """Returns why the blessing vetoes the push, as words that follow the component's name.

    As in stock TFX, only `blessed = 1` lets a model through. The result is then None.
    """
    if not blessing.has_custom_property("blessed"):
        return "did not set `blessed` on its blessing, which vetoes the push"
    if blessing.get_custom_property("blessed") == 1:
        return None
    reason = blessing.get_string_custom_property("reason")
    return f"vetoed the push: {reason}" if reason else "vetoed the push"


def objections(inputs: Mapping[str, Sequence[Artifact]]) -> list[str]:
    """Returns a sentence for each blessing among the inputs that vetoes the push."""
    return [
        f"{name.removeprefix(_PREFIX).rpartition('-')[0]} {found}"
        for name, blessings in sorted(inputs.items())
        if name.startswith(_PREFIX)
        for found in filter(None, map(objection, blessings))
    ]
