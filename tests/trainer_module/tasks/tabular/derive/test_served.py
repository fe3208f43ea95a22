"""Derived columns and a user's `preprocessing_fn`, from the config to every way of serving."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace_common.errors import ConfigError
from pipeline.serving.server.metrics import Metrics
from pipeline.serving.server.requests import Request
from pipeline.serving.server.servable import Observers, Piece, Servable
from tests.support import TINY_TASK, Project, ran
from trainer_module.data.tensors import to_tensors
from trainer_module.data.tf_examples import to_tf_examples

pytestmark = pytest.mark.slow

DERIVE = {
    "took": "end - start",
    "share": "paid / listed",
    "slow": "took > 20",
    "never": "log(-1 - abs(paid))",
    "kind": "cross(upper(prefix(code, 1)), slow)",
}
OWN = """import tensorflow_transform as tft

def preprocessing_fn(inputs):
    return {**inputs, "z": tft.scale_to_z_score(inputs["took"])}
"""


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"start": random.integers(1.5e9, 1.8e9, 900)})
    table["end"] = table["start"] + random.integers(1, 40, 900)
    table["paid"], table["listed"] = random.integers(0, 9, (2, 900))
    table["code"] = random.choice(["ab", "ba", "Ax"], 900)
    table["late"] = table["end"] - table["start"] > 20
    data = {"path": "data.csv", "label": "late", "ignore": ["start", "end"]}
    task = {**TINY_TASK, "derive": DERIVE, "preprocessing": "own.py:preprocessing_fn"}
    folder = tmp_path_factory.mktemp("derive")
    (folder / "own.py").write_text(OWN)
    project = Project(folder, table, data=data, task=task, gate={"slices": ["kind"]})
    project.run()
    return project


def test_a_small_difference_of_large_ignored_numbers_is_learned(pushed):
    assert pushed.last.metrics["auc"] > 0.99
    learned = json.loads(pushed.output("Transform", "transform_graph/features.json").read_text())
    assert {column["name"] for column in learned["columns"]} == {
        "paid",
        "listed",
        "code",
        "z",
        *DERIVE,
    }
    page = pushed.last.report.read_text()
    assert "kind=A|1" in page
    assert "paid / listed" in page


def test_training_and_every_way_of_serving_agree(pushed):
    setup, model = pushed.training(), pushed.served()
    servable, columns = (
        Servable(pushed.registry.live(), Observers(Metrics()), accept_data=True),
        setup.task.dataset.used_columns,
    )
    stored = np.load(pushed.last.model_dir / "assets.extra/checkpoint/arrays.npz")
    setup.network.assign_weights({name: stored[f"model/{name}"] for name in setup.network.weights})
    moment, count = (
        st.none() | st.integers(16 * 10**8, 16 * 10**8 + 60),
        st.none() | st.integers(0, 9),
    )
    cells = {"start": moment, "end": moment, "paid": count, "listed": count}
    cells["code"] = st.sampled_from([None, "ab", "Ax", "ñu"])

    @settings(max_examples=15, deadline=None)
    @given(st.lists(st.fixed_dictionaries(cells), min_size=1, max_size=5))
    def agree(records):
        types = dict.fromkeys(cells, pa.float64()) | {"code": pa.string(), "late": pa.string()}
        rows = pa.RecordBatch.from_pylist(records, pa.schema(types))
        batch = setup.preprocessor(to_tensors(rows, columns))
        trained = setup.task.outputs(batch, setup.network.model(batch))["probabilities"].numpy()
        (pushed.folder / "new.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
        predicted = pd.read_csv(
            pushed.predict(pushed.folder / "new.jsonl", "out.csv", accept_data=True)
        )
        examples = to_tf_examples(rows, model.features)
        for found in (
            predicted["probability_True"],
            model.runtime.run_examples(examples)["probabilities"][:, 1],
            servable.answer(
                [Piece(Request("serving_default", len(records), records), 0, len(records))]
            )[0]["probabilities"][:, 1],
        ):
            assert list(found) == pytest.approx(trained[:, 1], abs=1e-5)

    agree()


def test_an_edit_to_the_function_reruns_transform(pushed):
    (pushed.folder / "own.py").write_text(OWN.replace("z_score", "0_1"))
    assert ran(pushed.run(through="Transform"))[-1:] == ["Transform"]


def test_a_mistake_has_its_file_and_line(pushed):
    text = pushed.path.read_text()
    pushed.path.write_text(text.replace("paid / listed", "paid / late"))
    line = text[: text.index("paid / listed")].count("\n") + 1
    with pytest.raises(
        ConfigError, match=f'model.yaml:{line}: task.derive.share: "late" is the label'
    ):
        pushed.check()
