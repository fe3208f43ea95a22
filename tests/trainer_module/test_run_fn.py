"""TFX's stock Trainer, under TFX's own runner, trains with `trainer_module`."""

import json

import pytest
from tfx import v1 as tfx
from tfx.components.trainer.fn_args_utils import FnArgs

from headrace_common.errors import ConfigError
from pipeline.components.custom.stock import adapt
from tests.support import TINY_TASK, TINY_TRAIN, Project, customers, in_a_session
from trainer_module.data.dataset import SPLITS
from trainer_module.run_fn import run_fn
from trainer_module.training.job import RESULT_FILE, Result

ARTIFACTS = tfx.types.standard_artifacts


def imported(folder, kind, **properties):
    return tfx.dsl.Importer(str(folder), kind, properties=properties).with_id(folder.name)


def test_a_stock_trainer_gets_a_servable_model(tmp_path):
    project = Project(tmp_path, customers())
    project.run(through="Transform")
    examples = imported(
        project.output("ExampleGen", "examples"), ARTIFACTS.Examples, split_names=json.dumps(SPLITS)
    )
    graph = imported(project.output("Transform", "transform_graph"), ARTIFACTS.TransformGraph)
    trainer = tfx.components.Trainer(
        run_fn="trainer_module.run_fn.run_fn",
        examples=examples.outputs["result"],
        transform_graph=graph.outputs["result"],
        train_args=tfx.proto.TrainArgs(splits=["train", "eval"], num_steps=40),
        eval_args=tfx.proto.EvalArgs(splits=["test"]),
        custom_config={"task": TINY_TASK, "train": TINY_TRAIN},
    )
    root = tmp_path / "stock"
    metadata = tfx.orchestration.metadata.sqlite_metadata_connection_config(str(root / "mlmd.db"))
    pipeline = tfx.dsl.Pipeline("stock", str(root), metadata, [examples, graph, trainer])
    tfx.orchestration.LocalDagRunner().run(pipeline)

    (result,) = root.glob(f"Trainer/model_run/*/{RESULT_FILE}")
    assert Result.read(result).steps == 40
    (model,) = root.glob("Trainer/model/*/Format-Serving")
    rows = {"spend": [-2.0, 2.0], "plan": ["basic", "pro"], "visits": [3.0, 3.0]}
    assert in_a_session(model, "serving_default", rows)["prediction"].tolist() == [b"no", b"yes"]


def test_among_a_configs_components_it_keeps_the_parquet_examples():
    channels = {name: tfx.dsl.Channel(ARTIFACTS.Examples) for name in ("examples", "tf_examples")}
    trainer = tfx.components.Trainer(
        examples=channels["examples"], run_fn="trainer_module.run_fn.run_fn"
    )
    adapt(trainer, channels, None)
    assert trainer.spec.inputs["examples"] is channels["examples"]


def test_the_records_of_a_stock_example_gen_are_refused_with_the_reason(tmp_path):
    files = {f"{split}_files": [f"{tmp_path}/Split-{split}/*"] for split in ("train", "eval")}
    with pytest.raises(ConfigError, match="Parquet examples of one run of Headrace's ExampleGen"):
        run_fn(FnArgs(**files, working_dir=str(tmp_path)))
