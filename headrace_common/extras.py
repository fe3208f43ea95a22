"""Names the extra that installs an optional library, when that library is missing."""

from importlib.util import find_spec

from headrace_common.errors import ConfigError


def require_extra(extra: str, what: str, *modules: str) -> None:
    """Raises `ConfigError` unless the top-level `modules`, which `what` needs, are installed."""
    if not all(map(find_spec, modules)):
        raise ConfigError(f'{what} needs an extra. Run: pip install "headrace[{extra}]"')
