"""Reads what a module assumes from its source code, without running it."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from pipeline.workspace.code_digests import user_modules
from trainer_module.tasks.tfx.settings import FUNCTIONS, TfxSettings

_KERAS_2 = re.compile(
    r"\b(save_format='tf'|DenseFeatures|vis_utils|tf_keras|hub\.KerasLayer|layers\.experimental"
    r"|optimizers\.legacy|keras\.engine|TF_USE_LEGACY_KERAS'(\] =|,) '(1|[Tt]rue)')"
    r"|\b(Adam|SGD|RMSprop|Adagrad|Nadam)\(lr="
    r"|(?<!saved_model)\.save(_model)?\(([^()]*\bsignatures=|(\w+, )?[\w.=]*serving_model_dir[,)])"
)
_KERAS_3 = re.compile(r"\bkeras\.(ops|export|random)\b|\bExportArchive\b|\bkeras_hub\b")
_PREPROCESSING = re.compile(r"^def preprocessing_fn\(.*", re.MULTILINE)
_READS_TRANSFORMED = re.compile(r"\btransformed_(metadata|feature_spec)\b")
_READS_RAW = re.compile(r"\.(raw_metadata|schema_path|schema_file)\b")
_OPENS_EXAMPLES = re.compile(r"_(dataset|batch)_factory\(|batched_features_dataset|TFRecordDataset")
_MAKES_SIGNATURE = re.compile(
    r"signatures|add_endpoint|\.function\b|transform_(features_layer|raw_features)"
)


def source_files(settings: TfxSettings, *keys: str) -> list[Path]:
    """Returns the modules that these settings name, and the user's files that those import."""
    modules = set(filter(None, map(settings.module_of, keys)))
    return sorted({f for own in modules for f in user_modules(own, settings.import_folders(own))})


def plain_keras_version(settings: TfxSettings) -> int | None:
    """Returns the version of Keras that the config states or the code needs, if there is one."""
    if settings.keras != "auto":
        return settings.keras
    code = _code(settings, *FUNCTIONS)
    return 2 if _KERAS_2.search(code) else 3 if _KERAS_3.search(code) else None


def takes_raw_examples(settings: TfxSettings) -> bool:
    """Returns whether `run_fn` reads the examples as they are before `preprocessing_fn`."""
    if not settings.module_of("transform") or settings.examples != "auto":
        return not settings.module_of("transform") or settings.examples == "raw"
    # Elsewhere, the raw features are parsed for serving and the transformed ones size the inputs.
    readers = "\n".join(filter(_OPENS_EXAMPLES.search, _helpers(settings)))
    if "raw_feature_spec" in readers or _READS_RAW.search(readers):
        return not _READS_TRANSFORMED.search(readers)
    code = _code(settings, "trainer")
    return bool(_READS_RAW.search(code) and not _READS_TRANSFORMED.search(code))


def exports_bare_model(settings: TfxSettings) -> bool:
    """Returns whether `run_fn` is sure to export its model with the inputs that it trained on."""
    return not _MAKES_SIGNATURE.search(_code(settings, "trainer"))


def preprocessing_takes_config(settings: TfxSettings) -> bool:
    """Returns False if `preprocessing_fn` is sure to have no argument `custom_config`."""
    module = settings.module_of("transform")
    found = module and _PREPROCESSING.search("\n".join(_statements(module)))
    return bool(module) and (not found or "custom_config" in found[0])


def _code(settings: TfxSettings, *keys: str) -> str:
    return "\n".join(line for file in source_files(settings, *keys) for line in _statements(file))


def _helpers(settings: TfxSettings) -> Iterator[str]:
    """Yields the code of each of the trainer's functions, but for those that TFX calls."""
    for file in source_files(settings, "trainer"):
        for node in ast.walk(_parsed(file)):
            if isinstance(node, ast.FunctionDef) and node.name not in FUNCTIONS.values():
                yield ast.unparse(node)


def _statements(file: Path) -> Iterator[str]:
    """Yields the code, and each import's whole dotted name."""
    for node in ast.walk(tree := _parsed(file)):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
    yield ast.unparse(tree)


def _parsed(file: Path) -> ast.Module:
    """Returns the code without its comments and docstrings."""
    for node in ast.walk(tree := ast.parse(file.read_bytes())):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return tree
