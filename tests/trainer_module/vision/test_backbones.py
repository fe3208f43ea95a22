import json

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from headrace_common.errors import ConfigError
from pipeline.project import starter
from pipeline.workspace.config.loader import load
from tests import media
from tests.support import Project
from trainer_module.data.dataset import Dataset
from trainer_module.tasks.registry import parse_settings
from trainer_module.train_settings import TrainSettings
from trainer_module.training.examples import concatenated
from trainer_module.training.loop import Loop
from trainer_module.training.plan import Plan
from trainer_module.vision import hub
from trainer_module.vision.backbones import convolved


def initialised(folder, task=None, *overrides, label=None):
    project = Project(folder.parent)
    project.path.unlink()
    starter.init(str(folder), label, (), task, project.path, None, overrides)
    return project, load(project.path).config.task


@pytest.mark.parametrize("task", [None, "embedding"])
def test_init_freezes_a_transformer_for_photos_however_small(tmp_path, task):
    _, found = initialised(media.write_class_folders(tmp_path / "photos", 10), task)
    assert (found.pretrained, found.size) == (f"hf://{hub.FOR_FEATURES}", (224, 224))
    assert found.has_fixed_features


def test_init_trains_from_scratch_on_tiny_grey_images(tmp_path):
    for path in media.write_class_folders(tmp_path / "digits", 10).glob("*/*"):
        Image.open(path).convert("L").save(path)
    _, found = initialised(tmp_path / "digits")
    assert (found.pretrained, found.freeze_backbone, found.size) == (None, False, (32, 32))


def test_init_keeps_what_the_user_says_of_the_network(tmp_path):
    photos = media.write_class_folders(tmp_path / "photos", 10)
    assert initialised(photos, None, "task.size=56")[1].size == (56, 56)
    own = initialised(photos, None, "task.widths=[8, 16]")[1]
    assert (own.pretrained, own.freeze_backbone, own.size) == (None, False, (128, 128))


@pytest.mark.parametrize(
    ("label", "values", "is_pretrained"),
    [
        ("steering", np.linspace(-1, 1, 30), False),
        ("turn", ["left", "right", "ahead"] * 10, False),
        ("shape", ["triangle", "circle"] * 15, True),
        ("age", np.linspace(1, 90, 30), True),
    ],
)
def test_init_trains_from_scratch_where_the_label_is_a_direction(
    tmp_path, label, values, is_pretrained
):
    random = np.random.default_rng(0)
    paths = [media.save(tmp_path / f"{n}.png", media.noise(random)).name for n in range(30)]
    pd.DataFrame({"path": paths, label: values}).to_csv(tmp_path / "log.csv", index=False)
    _, found = initialised(tmp_path / "log.csv", label=label)
    assert bool(found.pretrained) == found.freeze_backbone == is_pretrained


@pytest.mark.parametrize(
    ("shapes", "size"), [([(64, 96)], (224, 320)), ([(64, 96), (128, 96)], (320, 320))]
)
def test_init_gives_a_detector_a_resnet_and_the_images_proportions(tmp_path, shapes, size):
    random = np.random.default_rng(0)
    for index, shape in enumerate(shapes * 12):
        media.write_voc_image(tmp_path / "voc", index, *media.scene(random, 2, *shape))
    _, found = initialised(tmp_path / "voc")
    assert (found.pretrained, found.size) == (f"hf://{hub.FOR_BOXES}", size)
    assert found.freeze_backbone and not found.has_fixed_features


def test_a_random_backbone_is_not_frozen(tmp_path):
    project, _ = initialised(media.write_class_folders(tmp_path / "photos", 10))
    with pytest.raises(ConfigError, match="task.freeze_backbone: .* random weights"):
        project.check("task.pretrained=null")


@pytest.mark.parametrize("kind", ["image_classification", "embedding"])
def test_augmentation_that_is_asked_for_also_applies_to_a_frozen_backbone(kind):
    frozen = {"type": kind, "freeze_backbone": "true"}
    assert parse_settings(frozen).has_fixed_features
    assert not parse_settings({**frozen, "jitter": 0.1}).has_fixed_features
    assert parse_settings({"type": kind}).is_augmented


@pytest.mark.parametrize(
    ("rows", "given", "steps"), [(40, {}, 600), (400, {}, 2000), (40, {"epochs": 2}, 10)]
)
def test_a_small_set_gets_the_least_steps_unless_the_length_is_stated(rows, given, steps):
    defaults = parse_settings({"type": "detection"}).defaults_for_training()
    shard = {"file": "", "split": "train", "source": "data", "rows": rows, "digest": ""}
    dataset = Dataset(columns=[], label={}, shards=[shard])
    assert Plan.of(TrainSettings(**given).with_defaults(defaults), dataset).steps == steps


@pytest.mark.parametrize("precision", ["float32", "mixed_bfloat16", "mixed_float16"])
def test_the_fused_normalisation_equals_that_of_keras(precision):
    keras.config.set_dtype_policy(precision)
    try:
        images = keras.Input((16, 16, 3))
        ours = keras.Model(images, convolved(images, 3, "own")).get_layer("own_norm")
        theirs = keras.layers.BatchNormalization(momentum=0.9)
    finally:
        keras.config.set_dtype_policy("float32")
    batch = np.random.default_rng(0).normal(3, 2, (8, 16, 16, 3)).astype(np.float32)
    for training in (True, False):
        found, wanted = (np.float32(own(batch, training=training)) for own in (ours, theirs))
        assert found == pytest.approx(wanted, rel=0.02, abs=0.02)
    assert np.array(ours.get_weights()) == pytest.approx(np.array(theirs.get_weights()), abs=1e-3)


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    """The real transformer, which is downloaded, on images of three patches a side."""
    try:
        hub.folder_of(hub.SCHEME + hub.FOR_FEATURES)
    except hub.HubUnreachableError as error:
        pytest.skip(str(error))
    photos = media.write_class_folders(tmp_path_factory.mktemp("frozen") / "photos")
    project, _ = initialised(photos, None, "task.size=42", "train.steps=100")
    project.run()
    return project


@pytest.mark.slow
def test_init_and_run_push_a_model_whose_key_has_the_revision(pushed):
    assert (pushed.last.verdict, pushed.last.metrics["accuracy"]) == ("pushed", 1)
    ingredients = pushed.registry.live().record.stages["Trainer"].ingredients
    assert ingredients["the pretrained weights"] == "ed25f3a31f01632728cabb09d1542f84ab7b0056"


@pytest.mark.slow
def test_the_backbone_sees_each_image_once_and_gives_what_serving_gives(pushed, tmp_path):
    setup, seen = pushed.training(), []
    compute = setup.network.frozen_features
    setup.network.frozen_features = lambda batch: seen.append(batch) or compute(batch)
    Loop(setup, tmp_path).run(is_resumed=False)
    groups = [*setup.examples.groups("train"), *setup.examples.groups("eval")]
    assert len(seen) == sum(-(-group.rows // 8) for group in groups)

    scored = list(setup.validator.scored_batches("eval"))
    images = np.array([image for own in scored for image in own.rows["image"].to_pylist()], object)
    served = pushed.served().runtime.run({"image": images})["probabilities"]
    assert served == pytest.approx(
        concatenated([own.outputs for own in scored])["probabilities"], abs=1e-4
    )


@pytest.mark.slow
def test_a_frozen_embedding_learns_to_keep_the_features_on_two_replicas(pushed, tmp_path):
    settings = ["task.size=42", "task.dimensions=16", "train.steps=200", "train.cpu_replicas=2"]
    (tmp_path / "photos").symlink_to(pushed.folder / "photos")
    project, _ = initialised(tmp_path / "photos", "embedding", *settings)
    done = project.command("run", "--json")
    assert done.returncode == 0, done.stderr
    log = pd.read_json(project.root.trainings / "001/log.jsonl", lines=True)
    losses = log[log["set"] == "train"]["loss"].tolist()
    assert losses[-1] < losses[0] / 2
    assert json.loads(done.stdout)["metrics"]["accuracy"] > 0.9
