"""A refused value gets one plain message, however many forms its setting takes."""

import pytest

from pipeline.workspace.config.loader import load


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "data.split.test=1 fortnight",
            'data.split.test: expected a share or a duration such as 7d, got "1 fortnight".',
        ),
        (
            "data.window=1.5mo",
            'data.window: expected a number of spans or a duration such as 8w, got "1.5mo".',
        ),
        (
            "data.split.gap=1M",
            'data.split.gap: expected a number or a duration such as 12h, 7d or 3mo, got "1M".',
        ),
        (
            "task.threshold=2",
            'task.threshold: expected a number less than 1, "auto" or "best_f1", got "2".',
        ),
        (
            "train.validation_batches=all",
            'train.validation_batches: expected a whole number or a block of settings, got "all".',
        ),
        (
            "train.validation_batches={eval: all}",
            'train.validation_batches.eval: expected a whole number, got "all".',
        ),
        (
            "gate.slices=[{column: fare, edges: [3, 1]}]",
            "gate.slices.0.edges: the edges must rise.",
        ),
        ("tune.space={x: {low: few, high: 2}}", 'tune.space.x.low: expected a number, got "few".'),
        (
            "tune.space={x: {low: 3, high: 2}}",
            "tune.space.x: low must be below high, and with log it must be above 0.",
        ),
        ("monitor.webhook=chat", 'monitor.webhook: expected an HTTP URL, got "chat".'),
    ],
)
def test_a_refused_value_has_one_plain_message(tmp_path, override, message):
    (config := tmp_path / "m.yaml").write_text("name: m\ndata: {path: d.csv, label: y}\n")
    assert [str(problem) for problem in load(config, [override]).problems] == [message]
