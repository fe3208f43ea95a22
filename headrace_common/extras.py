"""Names the extra that installs an optional library, when that library is missing."""

from importlib.util import find_spec

from headrace_common.errors import ConfigError


def require_extra(extra: str, what: str, *modules: str) -> None:
    """Raises `ConfigError` unless the top-level `modules`, which `what` needs, are installed."""
    if not all(map(find_spec, modules)):
        raise missing_extra(extra, what)


def missing_extra(extra: str, what: str) -> ConfigError:
    """Headrace is on no package index, so the command that it names installs from the source."""
    return ConfigError(
        f'{what} needs an extra. In Headrace\'s source, run: pip install ".[{extra}]"'
    )


def left_out_of_small_install(error: BaseException) -> ConfigError | None:
    """Explains a failed import, if this environment has only the libraries for serving."""
    if not (isinstance(error, ModuleNotFoundError) and error.name) or find_spec("tfx"):
        return None
    return ConfigError(
        f"This needs {error.name}, which is not installed. The small install of Headrace has only "
        "what `predict` and `serve` need for a version's folder. For everything else, run "
        "`pip install .` in Headrace's source, in a new environment."
    )
