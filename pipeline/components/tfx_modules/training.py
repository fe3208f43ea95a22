"""Calls a module's `run_fn` and `tuner_fn` as TFX's Trainer and Tuner do, in a `ModuleProcess`."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tensorflow as tf
from tfx.types import standard_artifacts as artifacts

from headrace_common.base_models import Record
from headrace_common.errors import UserCodeError
from headrace_common.literal_paths import literal_path
from pipeline.components.tfx_modules.importing import keep_written_files, module_at
from pipeline.components.tfx_modules.repair import repair
from pipeline.components.tfx_modules.tracing import libraries_unconverted
from pipeline.data.validation.schemas import SCHEMA_FILE
from trainer_module.export.model_files import SERVING_FORMAT

if TYPE_CHECKING:
    from tfx.components.trainer.fn_args_utils import FnArgs

WRITTEN_FILES = "files"
"""The folder in `model_run` for what the modules have written to their current folder."""


class Arguments(Record):
    """What `run_fn` and `tuner_fn` have in common."""

    examples: Path
    """The folder that has `Split-train`, `Split-eval` and the raw schema."""
    rows: dict[str, int]
    """The number of rows in each split."""
    transform_graph: Path | None
    train_steps: int | None
    eval_steps: int | None
    custom_config: dict[str, Any] | None
    base_model: Path | None
    seed: int


def train(
    module: Path, arguments: Arguments, hyperparameters: Any, model: Path, model_run: Path
) -> bool:
    """Calls `run_fn`, and returns whether its export had to be repaired."""
    for folder in (model, model_run):  # A try with another version of Keras may have left files.
        shutil.rmtree(folder)
        folder.mkdir()
    run_fn, fn_args = module_at(module).run_fn, _fn_args(arguments)
    fn_args.hyperparameters = hyperparameters
    fn_args.serving_model_dir = f"{literal_path(model)}/{SERVING_FORMAT}"
    fn_args.eval_model_dir = f"{literal_path(model)}/Format-TFMA"
    fn_args.model_run_dir = literal_path(model_run)
    with libraries_unconverted():
        run_fn(fn_args)
    keep_written_files(model_run / WRITTEN_FILES)
    if not (model / SERVING_FORMAT / "saved_model.pb").exists():
        raise UserCodeError(f"run_fn in {module} wrote no SavedModel to fn_args.serving_model_dir.")
    return repair(model / SERVING_FORMAT)


def tune(
    module: Path, arguments: Arguments, most_trials: int | None, scratch: Path
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Runs the search of `tuner_fn`. Returns the best hyperparameters, and details for a report."""
    tuner_fn, fn_args = module_at(module).tuner_fn, _fn_args(arguments)
    fn_args.working_dir = literal_path(Path(tempfile.mkdtemp(dir=scratch)))
    returned = tuner_fn(fn_args)
    tuner, oracle = returned.tuner, returned.tuner.oracle
    oracle.max_trials = most_trials or oracle.max_trials
    tuner.search(**returned.fit_kwargs)
    trials = [
        {
            "number": number,
            "status": "done" if trial.status == "COMPLETED" else trial.status.lower(),
            "score": trial.score and float(trial.score),
            "values": trial.hyperparameters.values,
        }
        for number, trial in enumerate(oracle.trials.values())
    ]
    best = oracle.get_best_trials()[0]
    if best.status != "COMPLETED":
        raise RuntimeError(f"Every trial failed.\n{best.message}")
    number = list(oracle.trials).index(best.trial_id)
    details = {"metric": oracle.objective.name, "best": number, "trials": trials}
    return tuner.get_best_hyperparameters()[0].get_config(), details


def _fn_args(arguments: Arguments) -> "FnArgs":
    # This imports all of TFX's components, which takes time that the stages need not spend.
    from tfx.components.trainer.fn_args_utils import get_common_fn_args

    policy = tf.keras.mixed_precision.global_policy()  # The module's import may have set it.
    tf.keras.backend.clear_session()  # Layers and metrics are then named as in a new process.
    tf.keras.mixed_precision.set_global_policy(policy)
    tf.keras.utils.set_random_seed(arguments.seed)
    examples = artifacts.Examples()
    examples.uri, examples.split_names = literal_path(arguments.examples), '["train", "eval"]'
    properties = {"train_args": "{}", "eval_args": "{}"}
    fn_args = get_common_fn_args({"examples": [examples]}, properties)
    fn_args.train_steps, fn_args.eval_steps = arguments.train_steps, arguments.eval_steps
    fn_args.schema_path = fn_args.schema_file = f"{examples.uri}/{SCHEMA_FILE}"
    graph, base = arguments.transform_graph, arguments.base_model
    fn_args.transform_graph_path = fn_args.transform_output = graph and literal_path(graph)
    fn_args.base_model = base and literal_path(base)
    fn_args.custom_config, fn_args.num_examples = arguments.custom_config, arguments.rows
    return fn_args
