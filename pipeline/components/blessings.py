"""How a user's component vetoes a push: by a blessing that it withholds."""

from collections.abc import Mapping, Sequence

from tfx.types import Artifact

BLESSING_TYPES = ("ModelBlessing", "InfraBlessing")
_PREFIX = "blessing_of-"


def input_name(component: str, output: str) -> str:
    """Under which the Pusher gets that blessing."""
    return f"{_PREFIX}{component}-{output}"


def objection(blessing: Artifact) -> str | None:
    """Completes "<component> …". As in stock TFX, only `blessed = 1` lets a model through."""
    if not blessing.has_custom_property("blessed"):
        return "did not set `blessed` on its blessing, which vetoes the push"
    if blessing.get_custom_property("blessed") == 1:
        return None
    reason = blessing.get_string_custom_property("reason")
    return f"vetoed the push: {reason}" if reason else "vetoed the push"


def objections(inputs: Mapping[str, Sequence[Artifact]]) -> list[str]:
    return [
        f"{name.removeprefix(_PREFIX).rpartition('-')[0]} {found}"
        for name, blessings in sorted(inputs.items())
        if name.startswith(_PREFIX)
        for found in filter(None, map(objection, blessings))
    ]
