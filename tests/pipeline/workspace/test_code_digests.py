"""Which edits and upgrades change a stage's cache key. No stage is imported or run."""

import sys
from importlib import metadata
from pathlib import Path

import grimp
import pytest

from pipeline.workspace import code_digests

PROJECT = Path(code_digests.__file__).parents[2]
PACKAGES = ("headrace_common", "pipeline", "trainer_module")
TRAINING = {"transform", "tuner", "trainer", "refitter"}
STAGES = TRAINING | {"example_gen", "statistics_gen", "example_validator", "evaluator"}


def key(stage):
    own = code_digests.own_code(str(PROJECT / f"pipeline/components/{stage}.py"))
    return own | (code_digests.task_code("tabular") if stage in {*TRAINING, "evaluator"} else {})


def rerun_by_editing(pattern, monkeypatch):
    """The stages whose key changes when these files seem to have one more line."""
    edited, before = set(PROJECT.glob(pattern)), {stage: key(stage) for stage in STAGES}
    assert edited
    read = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda file: read(file) + b"x = 1\n" * (file in edited))
    return {stage for stage in STAGES if key(stage) != before[stage]}


def test_an_edit_to_the_excel_reader_reads_the_data_again_and_retrains_nothing(monkeypatch):
    rerun = rerun_by_editing("pipeline/data/tables/formats/workbook.py", monkeypatch)
    assert rerun - {"evaluator"} == {"example_gen"}


@pytest.mark.parametrize("folder", ["serving/server", "evaluation/report", "cli", "project"])
def test_an_edit_to_code_that_no_stage_runs_reruns_none(folder, monkeypatch):
    assert rerun_by_editing(f"pipeline/{folder}/**/[!_]*.py", monkeypatch) == set()


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("trainer_module/training/loop.py", {"tuner", "trainer", "refitter"}),
        ("trainer_module/learners/trees/boosting.py", {"tuner", "trainer", "refitter"}),
        ("trainer_module/tasks/tabular/preprocessing.py", TRAINING),
        ("trainer_module/__init__.py", TRAINING),
        ("pipeline/evaluation/gate/rules.py", {"evaluator"}),
        ("pipeline/data/validation/partial_statistics.py", {"statistics_gen"}),
        ("pipeline/components/cached_stage.py", STAGES),
    ],
)
def test_an_edit_to_code_that_a_stage_runs_reruns_it(file, stages, monkeypatch):
    assert rerun_by_editing(file, monkeypatch) >= stages


@pytest.mark.parametrize("stage", sorted(STAGES))
def test_a_stage_that_asks_the_source_covers_the_sources(stage):
    """`Stage.source` comes from the base class, whose imports are not followed."""
    file = PROJECT / f"pipeline/components/{stage}.py"
    is_covered = PROJECT / "pipeline/data/kinds.py" in code_digests.covered_files(file)
    assert is_covered or "self.source" not in file.read_text()


@pytest.mark.parametrize(
    ("stage", "libraries"),
    [
        ("transform", ["tensorflow", "tensorflow_transform", "apache_beam", "pyarrow", "numpy"]),
        ("trainer", ["lightgbm", "catboost", "scikit-learn", "keras", "tensorflow"]),
        ("refitter", ["lightgbm", "catboost", "scikit-learn", "keras", "tensorflow"]),
        ("evaluator", ["tensorflow_model_analysis", "tensorflow", "numpy"]),
    ],
)
def test_a_stage_s_key_has_the_version_of_each_library_that_it_imports(stage, libraries):
    found = code_digests.own_code(str(PROJECT / f"pipeline/components/{stage}.py"))
    assert [found.get(name) for name in libraries] == list(map(metadata.version, libraries))


def test_a_user_s_task_covers_what_it_imports_of_headrace_and_of_libraries(tmp_path, monkeypatch):
    (tmp_path / "task.py").write_text("from . import helper\n")
    (tmp_path / "helper.py").write_text(
        "import sklearn\nfrom trainer_module.vision import decoding\n"
    )
    before = code_digests.task_code(f"{tmp_path}/task.py:T")
    assert before["scikit-learn"] == metadata.version("scikit-learn")
    rerun_by_editing("trainer_module/vision/decoding.py", monkeypatch)
    after = code_digests.task_code(f"{tmp_path}/task.py:T")
    assert [name for name in before if before[name] != after[name]] == ["the task's code"]


def test_no_installed_library_is_missed_because_its_module_has_another_name():
    modules = grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None).modules
    installed = modules & set(metadata.packages_distributions()) - set(sys.stdlib_module_names)
    names = {code_digests._DISTRIBUTIONS.get(name, name) for name in installed - set(PACKAGES)}  # noqa: SLF001
    assert [name for name in names if not code_digests._version(name)] == []  # noqa: SLF001
