import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from benchmarks.layouts import write_robonet
from tests import media
from tests.support import Project, first_loss, in_a_session
from tests.watching import Watched
from trainer_module.data.dataset import as_batch
from trainer_module.export.runtime import RefusedInputError
from trainer_module.tasks.video_prediction.task import VideoPredictionTask
from trainer_module.training.job import read_log

pytestmark = pytest.mark.slow

TASK = {"type": "video_prediction", "context": 1, "horizon": 2, "widths": [4, 8], "kernels": 2}
TASK |= {"sampling_k": 30}
TRAIN = {"steps": 200, "batch_size": 16, "learning_rate": 0.02, "validate_every": 100}


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    project = Project(
        tmp_path_factory.mktemp("video"), data={"path": "robots"}, task=TASK, train=TRAIN
    )
    random = np.random.default_rng(0)
    for robot, count in (("sawyer", 150), ("franka", 50)):
        episodes = [media.moving_square(random) for _ in range(count)]
        write_robonet(project.folder / f"robots/{robot}/0.tfrecord", episodes)
    project.run()
    return project


def test_it_beats_the_last_frame_by_3_db_and_needs_the_right_actions(pushed):
    random = np.random.default_rng(1)
    episodes = [media.moving_square(random) for _ in range(60)]
    frames, actions, states = (np.stack([e[name] for e in episodes]) for name in episodes[0])
    frames = frames[:, :, 0]

    def psnr(predicted):
        return 10 * np.log10(255**2 / np.square(predicted - frames[:, 1:3].astype(float)).mean())

    inputs = {"frames": frames[:, :1], "actions": actions[:, :2], "states": states[:, :1]}
    served = in_a_session(pushed.last.model_dir, "serving_default", inputs)
    shuffled = pushed.served().runtime.run({**inputs, "actions": random.permutation(actions)})
    assert psnr(served["prediction"]) > psnr(frames[:, :1]) + 3
    assert psnr(served["prediction"]) > psnr(shuffled["prediction"]) + 3
    assert abs(served["predicted_states"] - states[:, 1:3]).mean() < 0.5
    with pytest.raises(RefusedInputError, match="at least 2 steps"):
        pushed.served().runtime.run({**inputs, "actions": actions[:, :1]})


def test_robots_share_each_batch_and_true_frames_fade_out(pushed):
    log = read_log(pushed.root.trainings / "001")
    assert {e["batch_share"] for e in log if e["set"] in ("train/sawyer", "train/franka")} == {0.5}
    chances = [entry["true_frame_chance"] for entry in log if entry["set"] == "train"]
    assert chances[0] > 0.9 > 0.1 > chances[-1]
    assert {"psnr_1", "psnr_2", "ssim"} < set(next(e for e in log if e["set"] == "eval/franka"))


def test_predict_writes_frames_and_an_animation(pushed):
    (pushed.folder / "new").mkdir()
    episode = media.moving_square(np.random.default_rng(3))
    np.savez(pushed.folder / "new/a.npz", **{**episode, "actions": np.full((3, 2), 2.0)})
    folder = pushed.predict(pushed.folder / "new", "frames")
    assert np.load(folder / "a.npz")["prediction"].shape == (2, 16, 16, 3)
    assert Image.open(folder / "a.gif").n_frames == 2


def test_predict_reads_rlds_without_its_black_cameras_and_short_episodes(pushed):
    episode = media.moving_square(np.random.default_rng(3))
    frames = episode["frames"][:3, 0]
    steps = {"observation/a": 0 * frames, "observation/b": frames, "action": episode["actions"][:3]}
    steps["observation/state"] = episode["states"][:3]
    short = {name: values[:2] for name, values in steps.items()}
    media.write_rlds(pushed.folder / "rlds/arm-val.tfrecord-00000-of-00001", [short, steps])
    (written,) = pushed.predict(pushed.folder / "rlds", "from_rlds").glob("*.npz")
    assert written.name.endswith("record-2-camera-1.npz")


def test_a_live_model_with_another_context_is_not_compared(pushed):
    settings, dataset = pushed.check().config.task, pushed.served().description.dataset
    outputs = pushed.served().predict(as_batch(pa.table(pushed.examples("test"))))
    shorter = VideoPredictionTask(settings.model_copy(update={"horizon": 1}), dataset)
    assert shorter.comparable(outputs, dataset)["prediction"].shape[1] == 1
    later = VideoPredictionTask(settings.model_copy(update={"context": 2}), dataset)
    with pytest.raises(ValueError, match="its task.context is 1"):
        later.comparable(outputs, dataset)


def test_its_step_compiles_under_xla(pushed):
    assert 0 < first_loss(pushed.training(xla=True)) < np.inf


def test_the_monitor_finds_dark_episodes(pushed, tmp_path):
    watched, random = Watched(pushed), np.random.default_rng(2)
    for index in range(30):
        episode = media.moving_square(random)
        np.savez(tmp_path / f"{index}.npz", **episode | {"frames": episode["frames"] // 3})
    assert "are dark" in watched.predict(tmp_path / "*.npz", pushed.folder / "dark")
    assert [alert.fault for alert in watched.monitor().alerts] == ["dark"]
    assert 'alt="Then' in watched.report()
