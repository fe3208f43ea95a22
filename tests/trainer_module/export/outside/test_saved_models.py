"""`adopt` on SavedModels that take `tf.Example` records, dense tensors or sparse ones."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

from headrace_common.errors import SettingError
from pipeline.workspace.storage.digests import folder_digests
from tests.outside_models import Trial, churn_chances, saved_churn, write_saved_model
from tests.support import customers
from trainer_module.export.runtime import RefusedInputError, UnfitModelError


@pytest.fixture
def trial(tmp_path):
    return Trial(tmp_path)


def chances(outputs):
    return pytest.approx(outputs["probabilities"][:, 1], abs=1e-5)


def test_a_model_of_examples_takes_plain_rows_and_stays_as_it_was(tmp_path):
    table = customers()
    table.loc[::7, "plan"] = None
    trial = Trial(tmp_path, table)
    label = tf.io.FixedLenFeature([1], tf.string)  # Many modules parse it, though none uses it.
    before = folder_digests(saved_churn(trial.model, churn=label))

    assert churn_chances(table).tolist() == chances(trial.adopt())
    assert trial.adopted.summary == (
        'takes 2 columns as tf.Example, returns the logit of "yes" in "output_0"'
    )
    assert trial.adopted.notes == ["The model does not take visits."]
    assert folder_digests(trial.model).items() > before.items()


def test_a_refusal_names_the_columns_in_which_a_row_has_no_value(trial):
    saved_churn(trial.model, visits=tf.io.FixedLenFeature([1], tf.float32))
    trial.adopt()
    rows = pa.record_batch({"spend": [1.0, 2.0], "plan": ["pro", "pro"], "visits": [3.0, None]})
    with pytest.raises(RefusedInputError, match='some of which lack "visits": .* is required'):
        trial.served.predict(rows)


def test_it_asks_which_of_two_different_scores_is_the_prediction(trial):
    saved_churn(trial.model, lambda x, _: {"a": x, "b": tf.sigmoid(x), "other": x * x - 1})
    with pytest.raises(SettingError, match=r'signature.output: .*"other" \(float32 \[n, 1\]\)'):
        trial.adopt()
    for name in ("a", "b"):
        assert churn_chances(trial.table).tolist() == chances(trial.adopt(output=name))


def test_the_order_of_classes_is_checked_against_the_rows(trial):
    saved_churn(trial.model, lambda x, _: {"scores": tf.concat([x, 0 * x], 1)})
    with pytest.raises(SettingError, match=r'signature.classes: .* suggest \["yes", "no"\]'):
        trial.adopt()
    assert churn_chances(trial.table).tolist() == chances(trial.adopt(known=["yes", "no"]))
    # A known order holds against the rows. The model is then merely bad, which the gate will find.
    assert (1 - churn_chances(trial.table)).tolist() == chances(trial.adopt(known=["no", "yes"]))


def test_a_model_that_reads_the_label_is_refused(trial):
    def leaking(logit, parsed):
        return {"score": logit + tf.cast(parsed["churn"] == "yes", tf.float32)}

    saved_churn(trial.model, leaking, churn=tf.io.FixedLenFeature([1], tf.string))
    with pytest.raises(UnfitModelError, match='uses "churn", which is the label'):
        trial.adopt()


def test_only_a_feature_of_the_schema_may_be_absent_from_the_data(trial):
    saved_churn(trial.model, visit=tf.io.VarLenFeature(tf.int64))
    with pytest.raises(UnfitModelError, match='"visit", but .* Did you mean "visits"'):
        trial.adopt()
    assert churn_chances(trial.table).tolist() == chances(trial.adopt({"visit": "int64"}))


def test_dense_inputs_get_their_columns_as_the_file_wrote_them(tmp_path):
    days = pd.to_datetime(["2024-03-01", "2024-11-25"] * 30)
    table = pd.DataFrame({"Start Day": days, "visits": range(60), "price": np.arange(60.0)})
    trial = Trial(tmp_path, table, **{"Start Day": {"time_pattern": "%-d/%-m/%Y"}})

    def serve(one, start_day, visits):
        return {
            "y": one * tf.cast(visits[:, 0], tf.float32)
            + tf.cast(start_day == "1/3/2024", "float32")
        }

    specs = {
        "start_day": tf.TensorSpec([None], tf.string),
        "visits": tf.TensorSpec([None, 1], "int64"),
    }
    write_saved_model(trial.model, serve, **specs)
    assert trial.adopt()["prediction"][:4].tolist() == [1, 1, 3, 3]


def test_a_sparse_input_leaves_out_a_missing_value(tmp_path):
    trial = Trial(tmp_path, pd.DataFrame({"size": [1, None, 3] * 20, "price": np.arange(60.0)}))

    def serve(one, size):
        return {"y": one * tf.sparse.to_dense(size, -1)}

    write_saved_model(trial.model, serve, size=tf.SparseTensorSpec([None, None], tf.float32))
    assert trial.adopt()["prediction"][:3].tolist() == [1, -1, 3]
