"""What Headrace works out about a TFX module without running it."""

import numpy as np
import pytest

from headrace_common.errors import ConfigError, SettingError
from pipeline.components.tfx_modules import sources
from pipeline.components.tfx_modules.failures import Failure
from pipeline.components.tfx_modules.kept_training import KeptTraining, restore
from pipeline.workspace.code_digests import task_sources, user_sources
from pipeline.workspace.config.loader import load
from pipeline.workspace.storage.digests import DigestMemo, input_digest
from tests.support import Project, customers

RUN_FN = "def run_fn(fn_args): ...\n"


def project_with(folder, files, **task):
    for name, code in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(code)
    task = {"type": "tfx", "module_file": next(iter(files)), **task}
    return Project(folder, customers(100), task=task, train={})


def task_with(folder, files, **task):
    return load(project_with(folder, files, **task).path).config.task


@pytest.mark.parametrize(
    ("code", "version"),
    [
        ('model.save(out, save_format="tf")', 2),
        ("model.save(fn_args.serving_model_dir)", 2),
        ("tf.keras.models.save_model(model, out, signatures=own)", 2),
        ("from keras.utils.vis_utils import plot_model", 2),
        ("tf.keras.optimizers.Adam(lr=0.1)", 2),
        ('os.environ["TF_USE_LEGACY_KERAS"] = "1"', 2),
        ("from keras import ops", 3),
        ("tf.saved_model.save(model, fn_args.serving_model_dir, signatures=own)", None),
        ('os.environ["TF_USE_LEGACY_KERAS"] = "0"', None),
        ("feature_columns = ['a']  # Once there were DenseFeatures.", None),
        ('"""This used DenseFeatures."""', None),
    ],
)
def test_the_code_shows_its_version_of_keras(tmp_path, code, version):
    task = task_with(tmp_path, {"module.py": f"import helper\n{RUN_FN}", "helper.py": code})
    assert sources.plain_keras_version(task) == version


@pytest.mark.parametrize(
    ("code", "has_it"),
    [
        ("import base\npreprocessing_fn = base.preprocessing_fn", True),
        ("from base import preprocessing_fn", True),
        ("from base import *", True),
        ("# The preprocessing_fn is elsewhere.", False),
        ("def other():\n    preprocessing_fn = 1", False),
    ],
)
def test_a_function_may_be_imported_but_not_merely_mentioned(tmp_path, code, has_it):
    files = {"module.py": f"{RUN_FN}{code}", "base.py": "def preprocessing_fn(inputs): ..."}
    assert bool(task_with(tmp_path, files).module_of("transform")) == has_it


@pytest.mark.parametrize(
    ("code", "takes_it"),
    [
        ("def preprocessing_fn(inputs): ...", False),
        ("def preprocessing_fn(\n    inputs,\n    custom_config,\n): ...", True),
        ("from base import preprocessing_fn", True),
    ],
)
def test_transform_depends_on_custom_config_only_if_it_may_take_it(tmp_path, code, takes_it):
    task = task_with(tmp_path, {"module.py": RUN_FN + code})
    assert sources.preprocessing_takes_config(task) == takes_it


@pytest.mark.parametrize(
    ("reader", "elsewhere", "is_raw"),
    [
        ("graph.transformed_feature_spec()", "graph.raw_feature_spec()", False),
        ("graph.raw_feature_spec()", "graph.transformed_feature_spec()", True),
        ("given", "graph.raw_metadata.schema", True),
        ("given", "graph.raw_feature_spec()", False),
    ],
)
def test_the_function_that_opens_the_files_shows_which_examples_it_expects(
    tmp_path, reader, elsewhere, is_raw
):
    code = f"def preprocessing_fn(inputs): ...\ndef run_fn(fn_args): {elsewhere}\n"
    code += f"def batches(): return make_batched_features_dataset(files, 32, {reader})"
    assert sources.takes_raw_examples(task_with(tmp_path, {"module.py": code})) == is_raw


@pytest.mark.parametrize("statement", ["from shop import names", "from ..shop import names"])
def test_an_edit_to_a_package_of_the_project_counts_unless_it_is_a_comment(tmp_path, statement):
    files = {"models/module.py": f"{statement}\n{RUN_FN}", "shop/names.py": "A = 1"}
    before = task_sources(task := task_with(tmp_path, files))
    assert [name for name, _ in user_sources(task)] == list(files)
    (tmp_path / "shop/names.py").write_text("A = 1  # One.")
    assert task_sources(task) == before
    (tmp_path / "shop/names.py").write_text("A = 2")
    assert task_sources(task) != before


@pytest.mark.parametrize(
    ("code", "setting", "message"),
    [
        ("def trainer_fn(fn_args, schema): ...", "train.seed=1", "needs tf.estimator"),
        ("def run_fn(fn_args:", "train.seed=1", r"module\.py:1"),
        (RUN_FN, "task.hyperparameters=module.py", "module.py: it is not JSON"),
        (RUN_FN, "tune.trials=2", "needs a tuner_fn"),
        (RUN_FN, "train.device=multi_worker", "called in one process"),
        (RUN_FN, "train.init_from=7", "train.init_from: there is no model"),
    ],
)
def test_check_names_what_does_not_fit_a_module(tmp_path, code, setting, message):
    with pytest.raises((ConfigError, SettingError), match=message):
        project_with(tmp_path, {"module.py": code}).check(setting)


def failure_of(folder, code):
    (file := folder / "module.py").write_text(code)
    with pytest.raises(BaseException) as raised:
        exec(compile(code, file, "exec"), {"np": np})
    return Failure.of(raised.value.with_traceback(raised.tb.tb_next))


@pytest.mark.parametrize(
    ("code", "is_own"),
    [("{}['a']", True), ("np.gone", False), ("np.stack([np.ones(1), np.ones(2)])", False)],
)
def test_another_keras_is_not_tried_for_a_plain_mistake(tmp_path, code, is_own):
    assert failure_of(tmp_path, code).is_the_users_own == is_own


def test_the_cause_of_a_graphs_error_is_shown_without_its_traceback(tmp_path):
    frames = '  File "/usr/lib/a.py", line 1, in call\n\n' * 200
    text = f"Graph execution error:\n\nDetected at node n defined at (most recent):\n{frames}"
    text += "label 7 is out of range\n\t [[{{node n}}]] [Op:__inference_step_1]"
    failure = failure_of(tmp_path, f"raise ValueError({text!r})")
    assert failure.cause == "ValueError: label 7 is out of range"


def test_a_failed_trial_shows_the_users_line_and_no_librarys(tmp_path):
    (tmp_path / "tuner.py").write_text("hp.Int('units')")
    frames = f'  File "{np.__file__}", line 1, in search\n    run()\n'
    frames += f'  File "{tmp_path}/tuner.py", line 1, in build\n'
    text = f"Too many failures.\nTraceback (most recent call last):\n{frames}KeyError: 'units'"
    failure = failure_of(tmp_path, f"raise RuntimeError({text!r})")
    assert failure.cause == "RuntimeError: Too many failures.\nKeyError: 'units'"
    assert failure.lines.endswith("line 1, in build\n    hp.Int('units')\n")
    assert failure.is_the_users_own


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_kept_training_is_restored_unless_a_file_that_it_read_changed(tmp_path, is_edited):
    (read := tmp_path / "sizes.json").write_text("1")
    (model := tmp_path / "model").mkdir()
    (model / "weights").write_text("trained")
    memo, part = DigestMemo(tmp_path / "memo"), tmp_path / "parts" / "a"
    kept = KeptTraining(files_read={str(read): input_digest(read, memo)}, tried_keras=2, notes=[])
    kept.keep({"model": model}, part)
    read.write_text("22" if is_edited else "1")

    assert restore(part, {"model": model}, memo) == (None if is_edited else kept)
    assert (model / "weights").exists() != is_edited


@pytest.mark.parametrize(
    ("loss", "values", "kind"),
    [
        ("'mse'", 4, "number"),
        ("keras.losses.MeanAbsoluteError()", 4, "number"),
        ("'mse', metrics=['accuracy']", 2, "category"),
        ("'sparse_categorical_crossentropy'", 26, "category"),
        ("own_loss", 26, "number"),
    ],
)
def test_the_loss_shows_whether_whole_numbers_are_classes(tmp_path, loss, values, kind):
    project = project_with(tmp_path, {"module.py": f"def run_fn(fn_args): compile(loss={loss})"})
    project.write(customers(300).assign(churn=np.random.default_rng(0).integers(values, size=300)))
    label = project.check().survey.layout.label
    assert (label.type, label.dtype) == (kind, "int64")
