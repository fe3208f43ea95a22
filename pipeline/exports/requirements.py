"""What another machine needs to run a version: pinned libraries, Headrace's code, and the folder.

Run as a program, it prints requirements-serving.lock, as `make lock` has it do.
"""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from headrace_common.errors import ConfigError
from pipeline.data.media.geotiffs import GeoTiffs
from pipeline.exports.base import Subject
from pipeline.registry.version_folder import VERSION_FILE, Version
from trainer_module.export.model_files import DESCRIPTION, ModelDescription

FOR_PREDICTING = (
    *("chardet", "click", "cloudpickle", "cryptography", "filelock", "google-crc32c", "grimp"),
    *("joblib", "numpy", "openpyxl", "pandas", "pillow", "protobuf", "pyarrow", "pydantic"),
    *("pyfarmhash", "rich", "ruamel.yaml", "scipy", "tenacity", "tensorboard", "tensorflow"),
    *("tensorflow-metadata", "tensorflow-serving-api", "tifffile"),
)
FOR_THE_SERVER = (
    *("grpcio", "httptools", "prometheus-client", "starlette", "uvicorn", "uvloop", "werkzeug"),
)
FOR_RUNTIMES = {"onnx": ("onnxruntime",), "estimator": ("scikit-learn",)}
FOR_IMAGES = ("imagecodecs", "matplotlib")  # `--draw` takes its font from the latter.
FOR_SCENES = ("affine", "rasterio")

_PACKAGES = ("headrace", "headrace_common", "pipeline", "trainer_module")
_CODE_SUFFIXES = (".py", ".typed", ".jinja", ".css", ".template")
_CHECKOUT = Path(__file__).parents[2]
# TFDV asks for a release that has to be compiled. This one has wheels and the same hashes.
_FARMHASH = "pyfarmhash==0.5.1"


def pinned_requirements(version: Version, server: bool = True, cpu_only: bool = True) -> list[str]:
    """Returns every library that runs this version, pinned to the release that is installed here.

    The list includes what those libraries need in turn. It never has Headrace itself, which is on
    no package index: see `copy_code`.

    Args:
        version: The version, with all of its files.
        server: Whether to add what `serve` needs beyond `predict`.
        cpu_only: Whether to name `tensorflow-cpu`, which is much smaller than `tensorflow`. The
            list must then be installed with `--no-deps`, as some libraries ask for the other name.

    Raises:
        ConfigError: A library that the version needs is not installed here.
    """
    wanted = [*FOR_PREDICTING, *(FOR_THE_SERVER if server else ()), *_libraries_of(version)]
    pins = (_pin(name, own) for name, own in _with_dependencies(wanted).items())
    return sorted(_substituted(pin, cpu_only) for pin in pins)


def serving_lock(full_lock: str) -> str:
    """Returns the lines of the lock file that serve any version, but for an estimator's own."""
    for_runtimes = (name for names in FOR_RUNTIMES.values() for name in names)
    names = _with_dependencies([*FOR_PREDICTING, *FOR_THE_SERVER, *for_runtimes, *FOR_IMAGES])
    lines = (line for line in full_lock.splitlines() if line.partition("==")[0] in names)
    return "".join(f"{_substituted(line, cpu_only=True)}\n" for line in lines)


def copy_code(folder: Path) -> list[Path]:
    """Copies Headrace's packages into `folder`, and returns their paths there.

    With `folder` on Python's path, `python -m pipeline.cli.main` is the `headrace` command.
    """
    for package in _PACKAGES:
        for file in (_CHECKOUT / package).rglob("*"):
            name = file.relative_to(_CHECKOUT)
            if file.suffix in _CODE_SUFFIXES and name.parts[1] != "bundled" and file.is_file():
                _copy(file, folder / name)
    return [folder / package for package in _PACKAGES]


def copy_version(subject: Subject, folder: Path) -> None:
    """Copies a version for `predict` and `serve`, without the config that it was trained with.

    A config may hold secrets, such as a webhook's URL, a query or a value from the environment.
    Only the task's own settings stay, because they are part of the model. `task.custom_config` is
    free-form, so it goes too.
    """
    from pipeline.exports.old_versions import remove_rows

    version, record = subject.version, subject.record
    for file in filter(Path.is_file, version.folder.rglob("*")):
        if (name := file.relative_to(version.folder).as_posix()) in record.digests:
            _copy(file, folder / name)
    stages = {}
    for name, stage in record.stages.items():
        kept = {
            key: value
            for key, value in stage.ingredients.items()
            if key.startswith("task.") and not key.startswith("task.custom_config")
        }
        stages[name] = stage.model_copy(update={"ingredients": kept, "summary": "", "notes": []})
    changes = {"config": {"name": record.name}, "recipes": {}, "stages": stages}
    record.model_copy(update=changes | {"number": version.number}).write(folder / VERSION_FILE)
    remove_rows(folder, subject)


def _libraries_of(version: Version) -> Iterator[str]:
    description = ModelDescription.read(version.folder / DESCRIPTION)
    yield from FOR_RUNTIMES.get(description.runtime, ())
    if not description.dataset.is_table:
        yield from FOR_IMAGES
    if version.layout and version.layout.format == GeoTiffs.name:
        yield from FOR_SCENES
    if description.runtime == "estimator":
        from trainer_module.estimators import libraries, storing

        for own in storing.Manifest.read(version.folder / storing.MANIFEST_FILE).libraries:
            # Another distribution may provide the module here, as `xgboost-cpu` does.
            here = libraries.distributions().get(own.module, [own.distribution])
            yield own.distribution if own.distribution in here else here[0]
    if description.runtime == "saved_model":
        from trainer_module.data.graph_ops import needs_text_operations

        if needs_text_operations(version.folder):
            yield "tensorflow-text"


def _with_dependencies(wanted: Iterable[str]) -> dict[str, metadata.Distribution]:
    found: dict[str, metadata.Distribution] = {}
    waiting, seen = [(str(canonicalize_name(name)), "") for name in wanted], {("headrace", "")}
    while waiting:
        name, extra = entry = waiting.pop()
        if entry in seen:
            continue
        seen.add(entry)
        try:
            found[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise ConfigError(f"The version needs {name}, which is not installed here.") from None
        for needed in map(Requirement, found[name].requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                waiting += [(canonicalize_name(needed.name), own) for own in ("", *needed.extras)]
    return found


def _pin(name: str, installed: metadata.Distribution) -> str:
    """Pins a library that came from a URL to that URL. An index may have a stranger's namesake."""
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not origin:
        return f"{name}=={installed.version}"
    url, source = origin["url"], origin.get("vcs_info")
    url = f"{source['vcs']}+{url}@{source['commit_id']}" if source else url
    part = origin.get("subdirectory")
    return f"{name} @ {url}#subdirectory={part}" if part else f"{name} @ {url}"


def _substituted(pin: str, cpu_only: bool) -> str:
    if pin.startswith("pyfarmhash=="):
        return _FARMHASH
    return pin.replace("==", "-cpu==", 1) if cpu_only and pin.startswith("tensorflow==") else pin


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


if __name__ == "__main__":
    print(serving_lock(Path(sys.argv[1]).read_text()), end="")
