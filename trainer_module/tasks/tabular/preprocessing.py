"""The tf.Transform graph for tables.

Each analyzer costs about a second of Beam's time, so there are two whatever the number of columns:
quantiles of all numbers, stacked, and one vocabulary of all categories and words.
"""

import tensorflow as tf
import tensorflow_transform as tft

from trainer_module.data import tokens
from trainer_module.data.dataset import Dataset
from trainer_module.data.tensors import Tensors
from trainer_module.data.texts import MOST_CHARACTERS, UNSPACED_SCRIPTS
from trainer_module.tasks.tabular.datetimes import DATETIME_PARTS, datetime_parts
from trainer_module.tasks.tabular.settings import TabularSettings

VOCABULARY = "tokens"
UNSEEN = 0
"""The token id of padding, and of categories and words that are not in the vocabulary."""

# Far more than the model has bins, so that a column that is mostly zeros keeps its detail.
_QUANTILES = 512
_SIGN = rf"([^\pL\pM\pN\s]|[{UNSPACED_SCRIPTS}])"


def number_names(dataset: Dataset) -> list[str]:
    """Returns what each position of the encoded numbers stands for."""
    plain = [column.name for column in dataset.features("number", "boolean")]
    dates = dataset.features("datetime")
    return plain + [f"{column.name}:{part}" for column in dates for part in DATETIME_PARTS]


def encode_numbers(columns: Tensors, dataset: Dataset) -> Tensors:
    """Returns five tensors of shape (rows, numbers).

    "values" are for the trees: as they are, with NaN for missing. Where training had no missing
    value, no model knows what one means, so it counts as the median.
    "rank" is the value's place among the distinct quantiles, from 0 to 1, and "pieces" is how many
    intervals those make. "scaled" keeps the order of values beyond them. "missing" is 0 or 1.
    """
    stack, is_learned = [], []
    for column in dataset.features("number", "boolean") + dataset.features("datetime"):
        cells = columns[column.name]
        parts = datetime_parts(cells) if column.type == "datetime" else [cells]
        stack += parts
        is_learned += [column.name not in dataset.empty_columns] * len(parts)
    if not stack:
        return {}
    values = tf.stack(stack, axis=1)
    # A column that training never saw stays missing, because its weights are still random.
    present = tf.math.is_finite(values) & tf.constant(is_learned)
    # The same analyzer gets a 1 for each missing value, which then is a last quantile.
    both = _quantiles(
        tf.concat([values, tf.ones_like(values)], 1), tf.concat([present, ~present], 1)
    )
    edges, was_missing = both[: len(stack)], both[len(stack) :, -1] > 0

    median = edges[:, _QUANTILES // 2 - 1]
    values = tf.where(present, values, median)
    present |= ~was_missing
    rank, pieces = _rank_among(edges, values)
    spread = (edges[:, -_QUANTILES // 16] - edges[:, _QUANTILES // 16]) / 3
    spread = tf.where(spread > 0, spread, (edges[:, -1] - edges[:, 0]) / 3)
    scaled = tf.asinh((values - median) / tf.where(spread > 0, spread, 1.0))
    return {
        "values": tf.where(present, values, float("nan")),
        "rank": rank,
        "pieces": pieces + tf.zeros_like(rank),
        "scaled": tf.clip_by_value(scaled, -8.0, 8.0),
        "missing": 1 - tf.cast(present, tf.float32),
    }


def encode_tokens(columns: Tensors, dataset: Dataset, settings: TabularSettings) -> Tensors:
    """Returns "tokens": an id for each category column, then `max_words` for each text column.

    The "texts" themselves are for the linear model.
    """
    columns = columns | {name: tf.zeros_like(columns[name]) for name in dataset.empty_columns}
    columns |= {c.name: as_read(columns[c.name]) for c in dataset.features("text")}
    parts = [_tagged(c.name, columns[c.name])[:, None] for c in dataset.features("category")]
    parts += [_words(c.name, columns[c.name], settings.max_words) for c in dataset.features("text")]
    if not parts:
        return {}
    # A vocabulary has no entry for the empty string that pads.
    ids = tft.compute_and_apply_vocabulary(
        tf.concat(parts, axis=1),
        default_value=UNSEEN - 1,
        top_k=settings.vocabulary_size,
        frequency_threshold=settings.min_count,
        vocab_filename=VOCABULARY,
    )
    texts = [columns[column.name] for column in dataset.features("text")]
    return {"tokens": ids + 1} | ({"texts": tf.stack(texts, axis=1)} if texts else {})


def as_read(texts: tf.Tensor) -> tf.Tensor:
    """Returns the texts as valid UTF-8 with single spaces, cut to what the models read."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    texts = tf.strings.regex_replace(texts, r"[\s\pZ]+", " ")
    return tf.strings.substr(texts, 0, MOST_CHARACTERS, unit="UTF8_CHAR")


def words_of(texts: tf.Tensor) -> tf.RaggedTensor:
    """Splits into words. A sign is a word, as is a character of an unspaced script."""
    lowered = tf.strings.lower(texts, encoding="utf-8")
    return tf.strings.split(tf.strings.regex_replace(lowered, _SIGN, r" \1 "))


def _quantiles(values: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Returns each column's quantiles, over the values where `counts` is true."""
    # The quantile sketch skips NaN, and fails on a column that has nothing else.
    is_first = tf.range(tf.shape(values)[0])[:, None] == 0
    needs_a_value = is_first & ~tf.reduce_any(counts, axis=0)
    values = tf.where(counts, values, tf.where(needs_a_value, 0.0, float("nan")))
    edges = tft.quantiles(values, _QUANTILES, epsilon=1 / _QUANTILES, reduce_instance_dims=False)
    return tf.where(tf.math.is_finite(edges), edges, 0.0)


def _rank_among(edges: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    widths = edges[:, 1:] - edges[:, :-1]
    is_piece = tf.cast(widths > 0, tf.float32)
    pieces = tf.maximum(tf.reduce_sum(is_piece, axis=1), 1.0)
    by_column = tf.transpose(values)
    interval = tf.searchsorted(edges, by_column, side="right") - 1
    interval = tf.clip_by_value(interval, 0, _QUANTILES - 3)
    start, width, pieces_before = (
        tf.gather(table, interval, batch_dims=1)
        for table in (edges, widths, tf.cumsum(is_piece, axis=1, exclusive=True))
    )
    within = tf.clip_by_value(tf.math.divide_no_nan(by_column - start, width), 0.0, 1.0)
    return tf.transpose(pieces_before + within) / pieces, pieces


def _tagged(column: str, values: tf.Tensor) -> tf.Tensor:
    """Prefixes each value's hash with its column. A version must not list raw values."""
    hashes = tf.strings.to_hash_bucket_fast(values, tokens.BUCKETS)
    return tf.strings.join([tokens.prefix_of(column), tf.strings.as_string(hashes)])


def _words(column: str, texts: tf.Tensor, most: int) -> tf.Tensor:
    words = words_of(texts)
    tagged = words.with_flat_values(_tagged(column, words.flat_values))
    return tagged.to_tensor("", shape=[None, most])
