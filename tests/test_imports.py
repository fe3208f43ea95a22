"""An import hides in a function only to keep something slow or optional from loading."""

import ast
from functools import cache

import grimp

from tests.support import REPOSITORY

PACKAGES = ("headrace_common", "pipeline", "trainer_module")
FRAMEWORKS = {"tensorflow", "keras", "apache_beam", "tfx", "tfx_bsl", "ml_metadata"}
FRAMEWORKS |= {f"tensorflow_{name}" for name in ("transform", "data_validation", "model_analysis")}
# Each takes a good part of a second, or belongs to an extra.
LIBRARIES = {"boto3", "botocore", "google", "pandas", "matplotlib", "sklearn", "scipy", "openpyxl"}
LIBRARIES |= {"chardet", "deltalake", "duckdb", "IPython", "keras_hub", "huggingface_hub", "kfp"}
LIBRARIES |= {"adbc_driver_postgresql", "catboost", "distributed", "lightgbm", "optuna", "grpc"}
LIBRARIES |= {"onnx", "onnxruntime", "rasterio", "requests", "sqlglot", "urllib3"}
LIBRARIES |= {"ai_edge_litert", "tf2onnx", "mlflow"}
LIBRARIES |= {"prometheus_client"}  # It reads the environment when it is imported.


@cache
def graph():
    return grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)


def is_slow(module):
    reached = {module.partition(".")[0]}
    if module in graph().modules:
        reached |= graph().find_upstream_modules(module)
    return bool(reached & (FRAMEWORKS | LIBRARIES))


def imports_in_functions(path):
    for function in ast.walk(ast.parse(path.read_text())):
        for node in ast.walk(function) if isinstance(function, ast.FunctionDef) else ():
            if isinstance(node, ast.Import):
                yield [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                yield [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]


def test_no_import_in_a_function_hides_a_cycle():
    # A command imports what it does when it is called, so that `--help` is quick.
    files = [
        path
        for package in PACKAGES
        for path in (REPOSITORY / package).rglob("*.py")
        if path.parent.name != "cli"
    ]
    found = [(path.name, names) for path in files for names in imports_in_functions(path)]
    assert found
    assert [(file, names[0]) for file, names in found if not any(map(is_slow, names))] == []
