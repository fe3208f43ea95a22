import keras
import numpy as np
import pytest

from headrace_common.errors import ConfigError
from tests.support import Project, customers, ran
from trainer_module.data.tokens import as_hashed
from trainer_module.export.model_files import CHECKPOINT
from trainer_module.training.checkpoints import Checkpoint, Checkpoints, Vocabulary, WeightLayout
from trainer_module.training.job import read_log
from trainer_module.training.weights import load_matching

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tuning"), customers())
    project.first_run = project.run("train.keep_checkpoints=9", "train.init_from=live").run
    return project


def training_of(project):
    return max(project.root.trainings.iterdir())


def first_checkpoint(project):
    return Checkpoint.load(Checkpoints(training_of(project)).path(0))


def test_fine_tuning_from_live_does_not_go_on_for_ever(project):
    result = project.run("train.init_from=live")
    assert (result.verdict, ran(result)) == ("unchanged", [])


def test_a_run_s_checkpoint_starts_a_wider_model_and_what_does_not_fit_is_listed(project):
    start = f"train.init_from={{run: {project.first_run}, step: 20}}"
    project.run(start, "task.layers=[16, 8]", "train.steps=1", through="Trainer")
    source = Checkpoint.load(Checkpoints(project.root.trainings / "001").path(20))
    loaded = first_checkpoint(project).group("model")
    (table,) = (name for name in loaded if name.endswith("table"))
    assert (loaded[table] == source.scored_weights[table]).all()
    assert "hidden_1/kernel (not in the source)" in str(project.notes)
    assert "head/kernel (shape (16, 2), not (8, 2))" in str(project.notes)
    assert project.first_run in project.output("Trainer", "stage.json").read_text()


def test_another_setting_starts_afresh_unless_it_is_told_to_resume(project):
    project.run("train.seed=5", "train.steps=20", through="Trainer")
    earlier = training_of(project)
    assert "starts afresh because" in str(project.notes)
    project.run("train.seed=5", "train.learning_rate=0.001", through="Trainer", resume=True)
    assert "Carried on from step 20" in str(project.notes)
    log = [entry for entry in read_log(training_of(project)) if entry["set"] == "train"]
    assert (log[0]["step"], log[0]["learning_rate"]) == (40, pytest.approx(0.001))
    assert 20 in Checkpoints(earlier).steps()
    assert str(earlier) in project.output("Trainer", "stage.json").read_text()
    with pytest.raises(ConfigError, match="do not fit this model"):
        project.run("task.layers=[5]", through="Trainer", resume=True)


def test_rows_follow_their_words_and_classes_to_new_positions(project):
    table = customers(seed=1)
    table.loc[table.index % 3 > 0, "plan"] = "brand new"
    table.loc[::5, "churn"] = "maybe"
    project.write(table[["visits", "plan", "spend", "churn"]], "later.csv")
    project.run(
        "data.path=later.csv",
        "train.init_from=1",
        "train.steps=1",
        through="Trainer",
        accept_data=True,
    )
    old, new = (
        Checkpoint.load(project.registry.live().folder / CHECKPOINT),
        first_checkpoint(project),
    )

    def row(checkpoint, suffix, name):
        (key,) = (key for key in checkpoint.layout.axes if key.endswith(suffix))
        axis = checkpoint.layout.axes[key]
        position = axis.names.index(name)
        return position, checkpoint.group("model")[key].take(position, axis.axis).tolist()

    for suffix, name in (
        ("table", as_hashed("plan=pro")),
        ("head/kernel", "yes"),
        ("lines", "spend"),
    ):
        (old_position, old_values), (position, values) = (
            row(old, suffix, name),
            row(new, suffix, name),
        )
        assert position != old_position
        assert values == old_values


def test_unnamed_rows_are_never_loaded_onto_a_changed_vocabulary():
    weights = {
        "table": keras.Variable(np.zeros((11, 4))),
        "dense": keras.Variable(np.zeros((4, 4))),
    }
    old, new = (
        WeightLayout(vocabularies={"v": Vocabulary(digest=d, sizes=[10, 11])}) for d in "ab"
    )
    source = {name: np.ones(weight.shape) for name, weight in weights.items()}
    assert load_matching(weights, new, source, old).loaded == ["dense"]
    assert not weights["table"].numpy().any()
    assert load_matching(weights, old, source, old).loaded == ["table", "dense"]
