"""Writes a fitted estimator to a model's folder, and loads it if it is trusted and can run here."""

import hashlib
import pickle
import platform
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from headrace_common.base_models import Record
from headrace_common.user_code import last_line
from trainer_module.data.dataset import Column
from trainer_module.estimators import libraries
from trainer_module.estimators.failures import EstimatorError
from trainer_module.estimators.libraries import Library
from trainer_module.estimators.pickling import pickled
from trainer_module.estimators.predictor import Conventions, Predictor
from trainer_module.estimators.probe import Probe
from trainer_module.estimators.signing import Signature

FOLDER = Path("assets", "estimator")
PICKLE_FILE = FOLDER / "estimator.pkl"
MANIFEST_FILE = FOLDER / "manifest.json"
SIGNATURE_FILE = FOLDER / "signature.json"
REQUIREMENTS_FILE = FOLDER / "requirements.txt"
CODE_FOLDER = FOLDER / "code"
_ALWAYS_NEEDED = {"cloudpickle", "numpy", "pandas"}
_DAMAGED = f"its files in {FOLDER} are missing or damaged"


class Manifest(Record):
    """What is signed. It covers the pickle through its digest."""

    sha256: str
    python: str
    has_bytecode: bool
    libraries: list[Library]
    conventions: Conventions
    probe: Probe | None


def store(predictor: Predictor, probe: Probe | None, code: Path, folder: Path) -> None:
    """Writes and signs the estimator. `code` is the folder of the user's file."""
    origin = predictor.conventions.origin
    with origin.blamed("to be stored"):
        found = pickled(predictor.estimator, code)
    manifest = Manifest(
        sha256=hashlib.sha256(found.content).hexdigest(),
        python=platform.python_version(),
        has_bytecode=found.has_bytecode,
        libraries=libraries.libraries_of(found.modules | _ALWAYS_NEEDED),
        conventions=predictor.conventions,
        probe=probe,
    )
    (folder / FOLDER).mkdir(parents=True)
    (folder / PICKLE_FILE).write_bytes(found.content)
    sign(manifest, folder)
    # The rest is for people to read. Loading uses none of it.
    lines = dict.fromkeys([f"# Python {manifest.python}", *map(str, manifest.libraries), ""])
    (folder / REQUIREMENTS_FILE).write_text("\n".join(lines))
    for file in (Path(file) for file in origin.files if Path(file).is_relative_to(code)):
        (copy := folder / CODE_FOLDER / file.relative_to(code)).parent.mkdir(0o777, True, True)
        shutil.copyfile(file, copy)


def sign(manifest: Manifest, folder: Path) -> None:
    """Writes the manifest and its signature."""
    signed = manifest.model_dump_json(indent=1).encode()
    (folder / MANIFEST_FILE).write_bytes(signed)
    Signature.of(signed).write(folder / SIGNATURE_FILE)


def signed_manifest(folder: Path, trusted: Collection[str]) -> Manifest:
    """Returns the manifest if a trusted key has signed it, and else raises as `load` does."""
    try:
        signature = Signature.read(folder / SIGNATURE_FILE)
        signed = (folder / MANIFEST_FILE).read_bytes()
    except (FileNotFoundError, ValueError):
        raise EstimatorError(_DAMAGED) from None
    signature.require_valid(signed, trusted)
    return Manifest.model_validate_json(signed)


def load(
    folder: Path, features: Sequence[Column], trusted: Collection[str]
) -> tuple[Predictor, Probe | None, str]:
    """Returns the estimator, its probe, and a remark if the installed libraries are other ones.

    Each file is read once, so what was checked is what is run. Raises `EstimatorError` with a
    clause that says why the estimator is not loaded.
    """
    manifest = signed_manifest(folder, trusted)
    try:
        content = (folder / PICKLE_FILE).read_bytes()
    except FileNotFoundError:
        raise EstimatorError(_DAMAGED) from None
    if hashlib.sha256(content).hexdigest() != manifest.sha256:
        raise EstimatorError("it was changed after it was signed")
    _require_environment(manifest)
    others = ", ".join(libraries.differences(manifest.libraries))
    remedy = f"It was fitted with {others or 'these libraries'}"
    remedy += f". Run: {libraries.install_command(manifest.libraries)}"
    try:
        predictor = Predictor(pickle.loads(content), manifest.conventions, features)
        is_same = not (others and manifest.probe) or manifest.probe.is_repeated_by(predictor)
    except Exception as error:
        raise EstimatorError(f"{last_line(error).splitlines()[0].rstrip('.')}. {remedy}") from error
    if not is_same:
        raise EstimatorError(f"it no longer predicts what it did. {remedy}")
    checked = "It still predicts the same for" if manifest.probe else "It could not be tried on"
    remark = others and f"was fitted with {others}. {checked} made-up rows."
    return predictor, manifest.probe, remark


def _require_environment(manifest: Manifest) -> None:
    theirs, ours = (v.rpartition(".")[0] for v in (manifest.python, platform.python_version()))
    if manifest.has_bytecode and theirs != ours:
        raise EstimatorError(f"it holds code for Python {theirs}, and this is Python {ours}")
    if lacking := libraries.missing(manifest.libraries):
        names = " and ".join(library.distribution for library in lacking)
        command = libraries.install_command(lacking)
        raise EstimatorError(f"it needs {names}, which this Python lacks. Run: {command}")
