"""Write access to a root does not mean running code."""

import io
import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_transform import analyzers
from tensorflow_transform.beam import analyzer_cache

import pipeline.components.transform  # noqa: F401
from headrace_common.errors import ConfigError
from pipeline.workspace.storage.pickles import UnsafePickleError, load_pickle
from trainer_module.data.graph_ops import require_harmless


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    "loads",
    [
        lambda content: load_pickle(io.BytesIO(content)),
        analyzers._QuantilesSketchCacheCoder().decode_cache,  # noqa: SLF001
        lambda content: analyzer_cache.pickle.loads(content),
    ],
    ids=["our own", "tf.Transform's sketches", "tf.Transform's manifest"],
)
def test_a_pickle_gives_its_data_and_runs_nothing(loads, tmp_path):
    found = loads(pickle.dumps({"counts": Counter("aab"), "sums": np.arange(3.0)}))
    assert (found["counts"]["a"], found["sums"].tolist()) == (2, [0, 1, 2])
    with pytest.raises(UnsafePickleError, match="Headrace did not write it"):
        loads(pickle.dumps(Touch(tmp_path / "ran")))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("writes", [False, True])
def test_a_model_that_writes_files_is_not_loaded(writes, tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec([], tf.float32)])
    def answer(x):
        if writes:
            tf.io.write_file(str(tmp_path / "written"), "text")
        return module.weight * x

    tf.saved_model.save(module, str(tmp_path / "model"), signatures=answer)
    if writes:
        with pytest.raises(ConfigError, match="its operation WriteFile writes files"):
            require_harmless(tmp_path / "model")
    else:
        assert require_harmless(tmp_path / "model") is None
