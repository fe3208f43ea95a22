import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from headrace_common.errors import DivergedError, SettingError
from trainer_module.data.dataset import RowGroup
from trainer_module.training import deadline, feed, loop
from trainer_module.training.checkpoints import Checkpoint, Checkpoints, State, steps_to_keep
from trainer_module.training.examples import Block
from trainer_module.training.network import Network
from trainer_module.training.overfit import overfit
from trainer_module.training.scoring import follow
from trainer_module.training.setup import Setup


def assert_same_weights(first, second, tolerance=0):
    for name, values in first.weights.items():
        np.testing.assert_allclose(
            values, second.weights[name], atol=tolerance, rtol=0, err_msg=name
        )


@pytest.fixture(scope="module")
def plain(probe):
    return probe.train()


def test_every_set_and_source_is_scored_before_the_first_step_and_at_the_interval(plain, probe):
    dataset = plain.setup.task.dataset
    for name in ("eval", "eval/a", "eval/b", "extra"):
        assert [entry["step"] for entry in plain.log(name)] == [0, 20, 40, 60]
    whole, a, b = (plain.log(name)[-1] for name in ("eval", "eval/a", "eval/b"))
    assert (whole["rows"], a["positive"], b["positive"]) == (dataset.rows("eval"), 1, 0)
    assert whole["hits"] == pytest.approx(
        np.average([a["hits"], b["hits"]], weights=[a["rows"], b["rows"]])
    )
    assert whole["hits"] > 0.8
    assert plain.log("train")[-1]["examples_seen"] == 60 * 64


def test_tensorboard_has_scalars_and_the_task_s_images(plain):
    def events(name):
        return EventAccumulator(str(plain.folder / "tensorboard" / name)).Reload()

    assert {"loss", "number", "learning_rate", "examples_seen", "examples_per_second"} <= set(
        events("train").Tags()["scalars"]
    )
    assert [e.value for e in events("eval/a").Scalars("hits")] == pytest.approx(
        [e["hits"] for e in plain.log("eval/a")]
    )
    assert events("extra").Images("scores/0")[0].width == 2


def test_sources_keep_their_share_of_every_batch_and_unused_ones_are_still_scored(probe):
    shared = probe.train(
        sources={"a": 3, "b": 1}, steps=3, steps_per_loop=1, validation_batches={"extra": 1}
    )
    assert [entry["positive"] for entry in shared.log("train")] == [0.75] * 3
    assert shared.log("train/b")[0]["batch_share"] == 0.25
    assert shared.log("extra")[0]["rows"] == 64
    only_a = probe.train(sources=["a"], steps=3)
    assert only_a.log("train")[0]["positive"] == 1
    assert only_a.log("eval/b")


def test_the_weights_do_not_depend_on_how_steps_are_grouped_but_on_the_seed(probe):
    noisy = {"noise": 0.2}
    first = probe.train(noisy, steps=25)
    assert_same_weights(first, probe.train(noisy, steps=25, steps_per_loop=3))
    assert not np.allclose(
        first.weights["head/kernel"], probe.train(noisy, steps=25, seed=1).weights["head/kernel"]
    )


def test_xla_trains_the_same_weights(plain, probe):
    assert_same_weights(plain, probe.train(xla=True), 1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"xla": True},
        {"precision": "mixed_bfloat16"},
        {"precision": "mixed_float16", "clip_norm": 1},
    ],
)
def test_the_tabular_task_learns_under_xla_and_mixed_precision(tabular, settings):
    trained = tabular.train(**settings)
    assert trained.log("eval")[-1]["auc"] > 0.9
    assert trained.setup.network.model.head.dtype_policy.name == settings.get(
        "precision", "float32"
    )


def test_warm_up_leads_into_the_schedule_and_epochs_set_the_length(probe):
    trained = probe.train(
        steps=None, epochs=2, schedule="cosine_decay", warmup_steps=4, steps_per_loop=1
    )
    rates = [entry["learning_rate"] for entry in trained.log("train")]
    assert len(rates) == np.ceil(2 * trained.setup.task.dataset.rows("train") / 64)
    assert rates[:5] == pytest.approx([0.005, 0.01, 0.015, 0.02, 0.02])
    assert rates[-1] < 0.001


def test_the_optimizer_clipping_and_weight_decay_act_on_one_step(probe):
    def moves(**settings):
        trained = probe.train(
            steps=1, optimizer="sgd", learning_rate=1, keep_checkpoints=5, **settings
        )
        before = Checkpoint.load(Checkpoints(trained.folder).path(0)).group("model")
        return before, {name: values - before[name] for name, values in trained.weights.items()}

    _, clipped = moves(clip_norm=0.01)
    assert np.sqrt(sum(np.square(move).sum() for move in clipped.values())) == pytest.approx(
        0.01, rel=1e-3
    )
    before, decayed = moves(clip_value=1e-6, weight_decay=0.5)
    assert decayed["head/kernel"] == pytest.approx(-before["head/kernel"] / 2, abs=2e-6)


def test_a_keras_loss_replaces_the_task_s(tabular):
    focal = tabular.train(steps=1, loss={"name": "CategoricalFocalCrossentropy", "alpha": 1})
    # The untrained model gives each class about a half, and the focal loss squares what is left.
    assert focal.log("eval")[0]["loss"] == pytest.approx(
        focal.log("eval")[0]["log_loss"] / 4, rel=0.15
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": {"name": "sgd", "momentun": 0.9}}, 'Did you mean "momentum"'),
        ({"schedule": "CosineDecay", "steps": None}, "decay_steps"),
        ({"frozen": ["bodyy"]}, '"bodyy" matches no weight. They are: body/kernel'),
        ({"monitor": "extr/hits"}, 'Did you mean "extra"'),
        ({"sources": {"a": 1000, "b": 1}}, "under one row"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(probe, settings, message):
    with pytest.raises(SettingError, match=message):
        _ = Setup(probe.job(**settings)).validator


def test_training_stops_when_the_monitored_metric_stops_improving(probe):
    trained = probe.train(steps=None, patience=2, monitor="extra/hits", validate_every=10)
    hits = {entry["step"]: entry["hits"] for entry in trained.log("extra")}
    assert trained.loop.state.best_step == max(hits, key=hits.get) == trained.loop.state.step - 20


def test_a_nan_loss_names_its_step_and_keeps_the_last_good_checkpoint(probe, tmp_path):
    with pytest.raises(DivergedError, match=r"at step 27\. The last good checkpoint is .*20"):
        probe.train({"nan_at": 27}, folder=tmp_path, checkpoint_every=10)
    assert Checkpoints(tmp_path).latest_whole().state.step == 20


def test_checkpoints_come_by_the_clock_too(probe):
    minutes = itertools.count(step=60)
    options = {"loop_options": {"clock": lambda: next(minutes)}, "keep_checkpoints": 99}
    trained = probe.train(validate_every=1000, checkpoint_minutes=2, **options)
    assert Checkpoints(trained.folder).steps() == [0, 20, 40, 60]


def test_the_last_the_best_and_one_for_each_period_are_kept():
    states = [State(step=s, saved_at=1800 * s, best_step=min(s, 3)) for s in range(10)]
    assert steps_to_keep(states, 2, None) == {3, 8, 9}
    assert steps_to_keep(states, 2, 2) == {0, 3, 4, 8, 9}


def test_a_torn_checkpoint_falls_back_to_the_one_before(probe, plain):
    short = probe.train(steps=40, checkpoint_every=10)
    torn = Checkpoints(short.folder).path(40) / "arrays.npz"
    torn.write_bytes(torn.read_bytes()[:-200])
    longer = probe.train(folder=short.folder)
    assert "Resumed from step 30" in str(longer.notes)
    assert_same_weights(longer, plain)
    assert [entry["step"] for entry in longer.log("eval")] == [0, 20, 40, 60]


def test_a_profile_covers_its_steps(probe):
    trained = probe.train(steps=9, profile=(4, 6))
    assert list(trained.folder.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    assert [entry["step"] for entry in trained.log("train")] == [3, 6, 9]


def test_frozen_layers_stay_and_so_do_their_statistics(probe):
    trained = probe.train({"noise": 0.1}, steps=5, trainable=["head"])
    before = Checkpoint.load(Checkpoints(trained.folder).path(0)).group("model")
    moved = {name for name, values in trained.weights.items() if (values != before[name]).any()}
    assert moved == {"head/kernel", "head/bias"}


def test_overfitting_tells_a_sound_model_from_a_stuck_one(tabular):
    assert overfit(tabular.job({"dropout": 0}, steps=500, batch_size=16), batches=2).collapsed
    assert not overfit(tabular.job(trainable=["head/bias"]), batches=2).collapsed


def test_each_pass_has_every_row_once_and_can_be_entered_anywhere(monkeypatch):
    class Numbered:
        def groups(self, split, source):
            return [RowGroup(path="", index=index, rows=10, size_bytes=1) for index in range(7)]

        def size_in_memory(self, group):
            return group.size_bytes

        def load(self, group):
            return Block(None, {"id": np.arange(10) + 10 * group.index})

    monkeypatch.setattr(feed, "WINDOW_ROWS", 25)
    whole = feed.RowStream(Numbered(), None, 0).take(0, 140)["id"].tolist()
    assert sorted(whole[:70]) == sorted(whole[70:]) == list(range(70))
    assert whole[:70] != whole[70:]
    assert feed.RowStream(Numbered(), None, 0).take(55, 40)["id"].tolist() == whole[55:95]


def test_following_skips_a_pruned_checkpoint_keeps_its_interval_and_times_out(plain, tmp_path):
    checkpoints, now, seen = Checkpoints(tmp_path), [0.0], []
    sound = Checkpoints(plain.folder).latest_whole()
    checkpoints.path(5).mkdir(parents=True)  # Listed, but gone by the time that it is read.

    def sleep(seconds):
        now[0] += seconds
        if len(seen) < 2:
            sound.save(checkpoints.path(10 + len(seen)))

    for _ in follow(tmp_path, 30, 100, clock=lambda: now[0], sleep=sleep):
        seen.append(now[0])
    assert seen == [0.5, 30.5]
    assert now[0] == 160.5


def test_a_time_limit_hurries_the_schedule_to_its_end(probe, monkeypatch):
    now, train = SimpleNamespace(seconds=1000.0), Network.train

    def one_second_a_step(self, steps, batches):
        now.seconds += len(steps)
        return train(self, steps, batches)

    monkeypatch.setattr(Network, "train", one_second_a_step)
    for module in (deadline, loop):
        clock = SimpleNamespace(time=lambda: now.seconds, perf_counter=time.perf_counter)
        monkeypatch.setattr(module, "time", clock)
    trained = probe.train(until=1030, steps=600, schedule="cosine_decay", steps_per_loop=1)
    rates = [entry["learning_rate"] for entry in trained.log("train")]
    assert len(rates) == trained.log("eval")[-1]["step"] == 30
    assert rates[15] == pytest.approx(rates[0] / 2, rel=0.05)
    assert rates[-1] < rates[0] / 100
    assert Checkpoints(trained.folder).steps()[-1] == 30
