"""The entry point for a TFX Trainer: fits the learners, and exports them as one model."""

from pathlib import Path

from tfx.components.trainer.fn_args_utils import FnArgs

from headrace_common.errors import ConfigError
from trainer_module.export.model_files import CHECKPOINT
from trainer_module.export.saved_model import export
from trainer_module.learners.fitting import fit
from trainer_module.tasks.registry import loaded_settings, parse_settings
from trainer_module.train_settings import TrainSettings
from trainer_module.training.job import RESULT_FILE, Job
from trainer_module.training.setup import Setup

_SPLIT = "Split-"


def run_fn(fn_args: FnArgs) -> None:
    """Trains a model and exports it. In a cluster, every worker calls this.

    A stock `tfx.components.Trainer` takes it as `run_fn="trainer_module.run_fn.run_fn"`.

    Args:
        fn_args: TFX's arguments, of which these are read. All paths are local.
            `train_files`, `eval_files`: Patterns of splits in one output of Headrace's ExampleGen.
            `transform_graph_path`: The output of Headrace's Transform for the same task.
            `train_steps`, `eval_steps`: If set, `train.steps` and `train.validation_batches`.
            `base_model`: If set, an exported model whose network is fine-tuned.
            `custom_config`: The config's `task` and `train` blocks under those keys, and under
                `time` the column of a split by time. All are optional.
            `serving_model_dir`: Gets the SavedModel.
            `working_dir`, or else `model_run_dir`: Gets the checkpoints and the logs. A second
                call with the same folder resumes.

    Raises:
        ConfigError: If the examples or the Transform graph are not Headrace's.
        pydantic.ValidationError: If `custom_config` has an invalid setting.
    """
    folder = Path(fn_args.working_dir or fn_args.model_run_dir)
    setup = Setup(_job_of(fn_args))
    fitted = fit(setup, folder)
    if setup.devices.is_chief:
        export(setup, fitted, Path(fn_args.serving_model_dir))
        fitted.result.write(folder / RESULT_FILE)


def fn_args_for(job: Job, working_dir: Path, serving_model_dir: Path) -> FnArgs:
    """Returns the arguments with which `run_fn` carries out this job."""
    in_fn_args = {"examples", "train_splits", "eval_splits", "transform_graph"}
    return FnArgs(
        train_files=[f"{job.examples}/{_SPLIT}{split}/*" for split in job.train_splits],
        eval_files=[f"{job.examples}/{_SPLIT}{split}/*" for split in job.eval_splits],
        transform_graph_path=str(job.transform_graph),
        train_steps=job.train.get("steps"),
        custom_config=job.model_dump(mode="json", exclude=in_fn_args),
        working_dir=str(working_dir),
        serving_model_dir=str(serving_model_dir),
    )


def _job_of(fn_args: FnArgs) -> Job:
    train_folders = [Path(pattern).parent for pattern in fn_args.train_files]
    eval_folders = [Path(pattern).parent for pattern in fn_args.eval_files]
    examples, *others = {folder.parent for folder in train_folders + eval_folders}
    if others or not (examples / "dataset.json").is_file():
        raise ConfigError(
            "run_fn reads the Parquet examples of one run of Headrace's ExampleGen, which "
            f"describes their columns in dataset.json. It was given {fn_args.train_files}."
        )
    if not fn_args.transform_graph_path:
        raise ConfigError("run_fn needs the transform_graph that Headrace's Transform has made.")

    config = dict(fn_args.custom_config or {})
    task, train = config.get("task", {}), dict(config.get("train", {}))
    if fn_args.train_steps:
        train |= {"steps": fn_args.train_steps, "epochs": None}
    if fn_args.eval_steps:
        train["validation_batches"] = fn_args.eval_steps
    if fn_args.base_model:
        config["initial_weights"] = Path(fn_args.base_model, CHECKPOINT)
        train["init_from"] = {"checkpoint": fn_args.base_model}
    defaults = loaded_settings(parse_settings(task)).defaults_for_training()
    config |= {
        "examples": examples,
        "train_splits": [folder.name.removeprefix(_SPLIT) for folder in train_folders],
        "eval_splits": [folder.name.removeprefix(_SPLIT) for folder in eval_folders],
        "transform_graph": fn_args.transform_graph_path,
        "task": task,
        "train": TrainSettings.model_validate(train)
        .with_defaults(defaults)
        .model_dump(mode="json"),
    }
    return Job.model_validate(config)
