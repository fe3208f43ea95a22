"""RLDS datasets, laid out as TFDS writes them."""

import numpy as np
import pytest

from headrace_common.errors import DataError
from pipeline.data.media.reader import read_media
from pipeline.data.media.survey import survey_media
from pipeline.data.source import Precedent
from pipeline.workspace.config.data import Data
from tests.media import write_rlds
from trainer_module.data import arrays
from trainer_module.task_settings import Needs

NEEDS = Needs(kind="episodes", label=False, fewest_frames=4)


def episode(seed, steps=5):
    random = np.random.default_rng(seed)
    return {
        "observation/image": random.integers(0, 256, (steps, 8, 12, 3), np.uint8),
        "observation/state": random.random((steps, 3), np.float32),
        "action": random.random((steps, 2), np.float32),
    }


def shard(folder, split="train"):
    return folder / f"test_arm-{split}.tfrecord-00000-of-00001"


def surveyed(folder):
    return survey_media(Data(path=str(folder)), NEEDS, Precedent())


def read(folder):
    found = surveyed(folder)
    (chunk,) = read_media(found.files, found.layout)
    return chunk


@pytest.mark.parametrize("images", ["png", "none", "bytes", "zlib"])
def test_episodes_give_the_same_examples_as_from_npz_files(tmp_path, images):
    episodes = [episode(seed, steps=4 + seed) for seed in range(3)]
    (tmp_path / "npz").mkdir()
    for index, own in enumerate(episodes):
        frames, states, actions = own.values()
        actions[-1] = np.nan
        np.savez(tmp_path / f"npz/{index}.npz", frames=frames, actions=actions[:-1], states=states)
    write_rlds(shard(tmp_path / "rlds"), episodes, images)
    names = ["frames", "actions", "states", "episode", "camera", "content"]
    ours, theirs = (read(tmp_path / name).rows.select(names) for name in ("rlds", "npz"))
    assert len(ours) == 3
    assert ours.equals(theirs)


def test_cameras_under_any_names_and_actions_in_a_dict(tmp_path):
    frames = episode(0)["observation/image"]
    own = {
        "observation/top": frames,
        "observation/depth": frames,
        "observation/hand_cam": frames[:, :4, :4],
        "observation/language_embedding": np.ones((5, 9), np.float32),
        "action/world_vector": np.full((5, 2), 0.5, np.float32),
        "action/gripper": np.ones(5, np.int64),
    }
    write_rlds(shard(tmp_path), [own])
    rows = read(tmp_path).rows
    hand, top = arrays.of_column(rows["frames"])
    assert hand.shape == frames.shape
    assert (top == frames).all()
    assert arrays.of_column(rows["actions"])[0].tolist() == [[1, 0.5, 0.5]] * 4
    assert "states" not in rows.schema.names


def test_black_cameras_and_short_episodes_are_left_out_and_counted(tmp_path):
    episodes = [episode(seed, steps) for seed, steps in enumerate((5, 5, 3, 0))]
    for own in episodes:
        own["observation/absent"] = np.zeros_like(own["observation/image"])
    write_rlds(shard(tmp_path), episodes)
    chunk = read(tmp_path)
    assert chunk.rows["place"].to_pylist() == ["record 1 camera 1", "record 2 camera 1"]
    assert len(chunk.rows["episode"].unique()) == 2
    assert not chunk.bad_rows
    black, short = sorted(chunk.remarks.lines(), key=lambda line: "black" not in line)
    assert "all black: 2" in black
    assert "together: 2" in short


def test_the_latest_version_is_read_with_its_own_splits(tmp_path):
    write_rlds(shard(tmp_path / "1.9.0"), [episode(0)])
    for split in ("train", "val_seen", "test"):
        write_rlds(shard(tmp_path / "1.10.0", split), [episode(0)])
    found = [(f.path.parent.name, f.source, f.split) for f in surveyed(tmp_path).files]
    assert found == [("1.10.0", "test_arm", split) for split in (None, "eval", "test")]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda own: {k: v for k, v in own.items() if k != "action"}, 'no numeric "action"'),
        (lambda own: {"action": own["action"]}, "no camera .* They have action"),
        (lambda own: own | {"action": own["action"][:2]}, '2 of "steps/action"'),
        (lambda own: {k: v[:3] for k, v in own.items()}, "has 3 frames, .* take 4"),
    ],
)
def test_a_dataset_that_cannot_be_used_is_refused_with_the_reason(tmp_path, change, problem):
    write_rlds(shard(tmp_path), [change(episode(0))])
    with pytest.raises(DataError, match=problem):
        surveyed(tmp_path)
