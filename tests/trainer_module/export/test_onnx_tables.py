"""Small TensorFlow functions give the same results as ONNX, or are refused."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

from trainer_module.data import tokens
from trainer_module.data.dataset import Column, Label
from trainer_module.data.tensors import dtype_of
from trainer_module.export.onnx_tables import strings
from trainer_module.export.onnx_tables.conversion import converted
from trainer_module.export.onnx_tables.frozen import FrozenModel, UnconvertibleError
from trainer_module.export.onnx_tables.hashes import Categories, UnknownCategoriesError
from trainer_module.task_settings import SupervisedSettings
from trainer_module.tasks.heads.classes import ClassHead
from trainer_module.tasks.heads.tags import TagHead
from trainer_module.tasks.tabular.datetimes import datetime_parts
from trainer_module.tasks.tabular.derive import expressions
from trainer_module.tasks.tabular.derive.operations import derived

COLUMNS = [
    Column(name="x", type="number"),
    Column(name="word", type="category"),
    Column(name="when", type="datetime"),
]
ROWS = {
    "x": np.float32([0, -0.0, 1e-7, -0.5, 2.99999, -7, 40.03125, 1e9, np.inf, np.nan]),
    "word": np.array(["", "a", "ab", "b.a", "é", "A", "a\nb", "\nb\r\n", "a", "値"], object),
    "when": np.array(
        [
            *("", "soon", "2024-02-29", "1969-12-31 23:59:59", "2031-10-08T07:46"),
            *("1987-06-15 18:30:47.125", "0999-01-01", "2024-1-1", "9999-12-31 00:00:09Z"),
            "2000-03-01 12:00:5",
        ],
        object,
    ),
}


def frozen(folder, function, table=None):
    module, specs = tf.Module(), [tf.TensorSpec([None], dtype_of(c), c.name) for c in COLUMNS]
    module.table = table
    signature = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(folder), signatures=signature)
    return FrozenModel(folder, COLUMNS)


def as_onnx(model, categories=None):
    planned = strings.translations(model, categories.hashes if categories else {})
    made = converted(model, planned, {name: name for name in ROWS})
    onnx.checker.check_model(made, full_check=True)
    session = onnxruntime.InferenceSession(made.SerializeToString())
    return lambda rows: dict(zip(model.outputs, session.run(None, rows), strict=True))


def require_same(function, exported):
    for rows in (ROWS, *({name: own[:n] for name, own in ROWS.items()} for n in (0, 1))):
        found = exported(rows)
        given = {c.name: tf.constant(rows[c.name], dtype_of(c)) for c in COLUMNS}
        for name, expected in function(**given).items():
            if expected.dtype == tf.string:
                assert found[name].tolist() == [own.decode() for own in expected.numpy()], name
            elif expected.dtype.is_floating:
                np.testing.assert_allclose(
                    found[name], expected, 1e-5, 1e-7 * (name == "parts"), err_msg=name
                )
            else:
                np.testing.assert_array_equal(found[name], expected, err_msg=name)


def deriving(**derive):
    nodes = expressions.checked(derive, {column.name: column for column in COLUMNS})
    return lambda x, word, when: derived(nodes, {"x": x, "word": word, "when": when}, COLUMNS)


@pytest.mark.slow
def test_arithmetic_is_kept_for_negative_huge_and_missing_numbers(tmp_path):
    def function(x, word, when):
        is_finite = tf.math.is_finite(x)
        whole = tf.cast(tf.where(is_finite, x, -3.0), tf.int64)
        wide = whole * 0x0102040810204081
        edges = tf.constant([[-7, -0.5, 0, 0, 3, 50]])
        return {
            "quotient": whole // 4,
            "rest": x % -3.0,
            "shifted": tf.bitwise.right_shift(wide, 56),
            "bytes": tf.bitcast(wide, tf.uint8),
            "joined": tf.bitcast(tf.bitcast(wide, tf.uint8)[:, ::-1], tf.int64),
            "sum": tf.reduce_sum(tf.stack([wide, whole + 1]), axis=0),
            "segments": tf.transpose(
                tf.math.unsorted_segment_sum(tf.stack([wide, whole, wide, whole]), [2, -1, 2, 0], 3)
            ),
            "log": tf.math.log1p(x),
            "exp": tf.math.expm1(x),
            "ratio": tf.math.divide_no_nan(1.0, x),
            "either": tf.where(is_finite, x > 0, word == ""),
            **{side: tf.searchsorted(edges, x[None], side)[0] for side in ("left", "right")},
        }

    require_same(function, as_onnx(frozen(tmp_path, function)))


@pytest.mark.slow
def test_dates_and_derived_columns_are_kept(tmp_path):
    derive = deriving(
        since="seconds(when - '1987-06-15T18:30')",
        later="when + 1.5",
        day="day_of_year(when)",
        crossed="cross(word, x, x > 0)",
        has="contains(word, '.') or matches(word, '^a+$') or word in ['é']",
        math="min(round(x), sqrt(abs(x)) ** 3, exp(x // 2), ceil(log(x % 7 + 1)))",
        filled="default(word + '!', 'none') if x > 0 else word",
    )

    def function(x, word, when):
        return derive(x, word, when) | {
            "parts": tf.stack(datetime_parts(when), axis=1),
            "line": tf.strings.regex_replace(word, r"[\r\n]", " "),
        }

    require_same(function, as_onnx(frozen(tmp_path, function)))


def test_a_learner_of_nearest_neighbours_and_a_decision_by_costs_are_kept(tmp_path):
    label = Label(name="y", class_counts={"a": 1, "b": 1, "c": 1})
    settings = SupervisedSettings(type="tabular", costs={"c": {"a": 9, "b": 9}})
    points, classes = np.float32([-6, -1, 0.2, 1, 4, 30, 50]), [0, 0, 1, 2, 1, 1, 0]

    def function(x, word, when):
        x = tf.clip_by_value(tf.where(tf.math.is_nan(x), 0.0, x), -99, 99)
        nearest = tf.math.top_k(-tf.math.squared_difference(x[:, None], points), 3).indices
        votes = tf.reduce_sum(tf.one_hot(tf.gather(classes, nearest), 3), axis=1)
        return ClassHead(label, settings).outputs((votes * [1.1, 1, 0.9])[:, None], {})

    exported = as_onnx(frozen(tmp_path, function))
    require_same(function, exported)
    found = exported(ROWS)
    assert "c" in found["prediction"][found["probabilities"].argmax(axis=1) != 2]


def test_tags_are_joined_in_their_order(tmp_path):
    label = Label(name="tags", class_counts={"a": 1, "é": 1, "c": 1}, has_tags=True, rows=3)
    head = TagHead(label, SupervisedSettings(type="tabular"))

    def function(x, word, when):
        return head.outputs(tf.stack([x - 1, abs(x) - 5, x - 30], axis=1)[:, None], {})

    exported = as_onnx(frozen(tmp_path, function))
    require_same(function, exported)
    assert {"", "é", "a\né\nc"} <= set(exported(ROWS)["prediction"])


def test_a_vocabulary_of_hashes_needs_each_of_its_categories(tmp_path):
    keys = [f"word={tokens.masked(word)}" for word in ("a", "é")] + ["other=#123456789"]
    initializer = tf.lookup.KeyValueTensorInitializer(keys, np.arange(3))
    table = tf.lookup.StaticHashTable(initializer, -1)

    def function(x, word, when):
        hashes = tf.strings.as_string(tf.strings.to_hash_bucket_fast(word, tokens.BUCKETS))
        ids = table.lookup(tf.strings.join([tokens.prefix_of("word"), hashes]))
        return {"id": ids}

    categories = Categories(model := frozen(tmp_path, function, table))
    categories.find_among(["a"])
    with pytest.raises(UnknownCategoriesError, match="1 value"):
        categories.find_in([{name: own[:4] for name, own in ROWS.items()}])
    assert categories.find_in([ROWS]) == ["word"]
    assert [set(own) for own in categories.hashes.values()] == [{b"a", "é".encode()}]
    require_same(function, as_onnx(model, categories))


@pytest.mark.parametrize(
    ("function", "cause", "column"),
    [
        (deriving(start="prefix(word, 2)", half="x / 2"), "StaticRegexReplace", "word"),
        (lambda x, word, when: {"y": tf.strings.to_hash_bucket_fast(word, 9)}, "Hash", "word"),
        (lambda x, word, when: {"y": tf.math.lgamma(x)}, "Lgamma", "x"),
    ],
)
def test_what_onnx_lacks_is_refused_with_its_column(tmp_path, function, cause, column):
    with pytest.raises(UnconvertibleError, match=cause) as refusal:
        as_onnx(frozen(tmp_path, function))
    assert refusal.value.columns == [column]
