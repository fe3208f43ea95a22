"""Keeps AutoGraph from rewriting tf.Transform's own Python, which takes seconds of each export.

A module's signatures call `raw_feature_spec` and the transform layer, which never branch on a
tensor. AutoGraph's list of libraries to skip is not public, so a test checks that this has effect.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tensorflow.python.autograph.core import config

_SKIPPED = ("tensorflow_transform.output_wrapper", "tfx_bsl")


@contextmanager
def libraries_unconverted() -> Iterator[None]:
    rules = config.CONVERSION_RULES
    config.CONVERSION_RULES = (*map(config.DoNotConvert, _SKIPPED), *rules)
    try:
        yield
    finally:
        config.CONVERSION_RULES = rules
