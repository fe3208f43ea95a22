"""What an estimator is given, and what is made of its answers."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from headrace_common.errors import SettingError
from pipeline.evaluation.gate.importance import importances
from tests.estimators import FIRST_LINE, LINEAR, Fitted
from tests.support import customers
from trainer_module.estimators.failures import EstimatorError
from trainer_module.export.runtime import RefusedInputError
from trainer_module.export.served import ServedModel

RECORDER = """
class Recorder(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None):
        self.X, self.y, self.weights, self.classes_ = X, y, sample_weight, np.unique(y)
        return self
    def predict(self, X):
        self.asked = X
        return self.classes_[np.zeros(len(X), int)]
def make(): return Recorder()
"""


def returning(expression, imports=""):
    return f"{imports}\ndef make(): return {expression}"


def test_fit_and_predict_get_the_same_typed_columns_in_full_precision(tmp_path):
    table = pd.DataFrame(
        {
            "amount": [0.1 + 1e-12, np.nan, 123456789.123] * 4,
            "count": [3, -1, 2**40] * 4,
            "whole": [1.0, 2.0, 3.0] * 4,
            "zip": ["02134", None, "10001"] * 4,
            "note": ["so good", None, "bad"] * 4,
            "member": [True, False, True] * 4,
            "paid": [None, False, True] * 4,
            "seen": pd.to_datetime(["2024-02-29 10:00:00.25", None, "1969-01-01 0:00:00.0"] * 4),
            "y": ["no", "yes"] * 6,
        }
    )
    types = {"note": "text", "paid": "boolean"}
    fitted = Fitted(tmp_path, RECORDER, table, types, words={"paid": ("No", "Yes")})
    expected = table.drop(columns="y").astype({"seen": "datetime64[ms]"})
    expected = expected.fillna({"note": "", "zip": np.nan}).assign(paid=[np.nan, "No", "Yes"] * 4)
    model = ServedModel(fitted.folder)
    model.predict(fitted.rows)
    asked = model.runtime._predictor.estimator.asked  # noqa: SLF001
    pd.testing.assert_frame_equal(fitted.predictor.estimator.X, expected[:8], check_exact=True)
    pd.testing.assert_frame_equal(asked, expected, check_exact=True)
    assert model.runtime.warm_up()["probabilities"].shape == (1, 2)


def test_a_missing_integer_changes_the_dtype_of_no_other_row(tmp_path):
    code = """
    class Mine:
        def fit(self, X, y): pass
        def predict(self, X): return (X.a.astype(str) + X.b.astype(str)).str.len()
    def make(): return Mine()
    """
    fitted = Fitted(tmp_path, code, pd.DataFrame({"a": range(6), "b": range(6), "y": 0.5}))
    rows = pa.record_batch({"a": [1.0, None, 20, 2.25, 1], "b": [None, 1.0, 300, 1, 1]})
    expected = ["1nan", "nan1", "20300", "2.251", "11"]
    assert fitted.outputs(rows)["prediction"].tolist() == list(map(len, expected))


@pytest.mark.parametrize("labels", [["no", "yes"], [2, 10], [False, True], [-1, 1]], ids=str)
def test_labels_keep_their_own_spelling(tmp_path, labels):
    table = pd.DataFrame({"x": range(12), "y": labels * 6})
    given = Fitted(tmp_path, RECORDER, table, {"y": "category"}).predictor.estimator.y
    pd.testing.assert_series_equal(given, table["y"][:8])


@pytest.mark.parametrize(
    "code",
    [
        returning(
            "XGBClassifier(n_estimators=9, n_jobs=1, enable_categorical=True)",
            "from xgboost import XGBClassifier",
        ),
        returning("LGBMClassifier(n_estimators=30, n_jobs=1)", "from lightgbm import *"),
        returning("make_pipeline(encoded(), LinearSVC())", "from sklearn.svm import LinearSVC"),
        returning(
            "make_pipeline(encoded(), VotingClassifier([('a', LogisticRegression())]))",
            "from sklearn.ensemble import VotingClassifier",
        ),
    ],
    ids=["xgboost", "lightgbm", "decision_function", "predict alone"],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_common_classifiers_give_useful_probabilities(tmp_path, code, classes):
    table = customers()
    if classes == 3:
        table.loc[table["spend"] < -1, "churn"] = "gone"
    fitted = Fitted(tmp_path, code, table)
    truth = pd.Categorical(table["churn"]).codes
    chances = fitted.outputs()["probabilities"][np.arange(len(table)), truth]
    assert fitted.accuracy() > 0.85
    assert -np.log(chances).mean() < 0.45
    assert fitted.outputs(fitted.rows[5:6])["prediction"] == fitted.outputs()["prediction"][5]


@pytest.mark.parametrize("dtype", ["object", "'category'"])
def test_a_selector_finds_the_categories_under_either_dtype(tmp_path, dtype):
    columns = (
        f"(OneHotEncoder(), make_column_selector(dtype_include={dtype})), ('passthrough', [0])"
    )
    code = returning(f"make_pipeline(make_column_transformer({columns}), LogisticRegression())")
    assert Fitted(tmp_path, code, customers()).predictor.estimator[-1].n_features_in_ == 4


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("StandardScaler(), make_column_selector(dtype_include=object)", "could not convert"),
        ("OneHotEncoder(), lambda X: list(X.select_dtypes(object))", "[Ss]parse data"),
    ],
)
def test_a_failure_is_not_hidden_by_a_dtype_under_which_no_category_is_used(tmp_path, step, cause):
    columns = f"make_column_transformer(({step}), ('passthrough', [0]), sparse_threshold=1)"
    imports = "from sklearn.naive_bayes import *; from sklearn.preprocessing import *"
    with pytest.raises(EstimatorError, match=cause):
        Fitted(tmp_path, returning(f"make_pipeline({columns}, GaussianNB())", imports), customers())


def test_numbered_classes_and_a_class_that_training_lacks_keep_their_columns(tmp_path):
    table = pd.DataFrame({"x": [0.0, 1.0] * 29 + [2.0] * 2, "y": [10, 9] * 29 + [5] * 2})
    fitted = Fitted(tmp_path, returning("LogisticRegression()"), table, {"y": "category"})
    outputs = fitted.outputs(fitted.rows[:2])
    assert outputs["prediction"].tolist() == [b"10", b"9"]
    assert outputs["probabilities"].round().tolist() == [[1, 0, 0], [0, 0, 1]]


def test_a_threshold_decides_unless_the_estimator_has_its_own(tmp_path):
    def is_decided_at(fitted, threshold):
        outputs = fitted.outputs()
        is_yes = outputs["probabilities"][:, 1] >= threshold
        return ((outputs["prediction"] == b"yes") == is_yes).all()

    assert is_decided_at(Fitted(tmp_path / "a", LINEAR, customers(), threshold=0.9), 0.9)
    rare = customers().query("churn == 'no' or visits < 3").reset_index(drop=True)
    assert Fitted(tmp_path / "b", LINEAR, rare).predictor.conventions.threshold != 0.5
    own = returning(
        "make_pipeline(encoded(), FixedThresholdClassifier(LogisticRegression(), threshold=0.02))",
        "from sklearn.model_selection import FixedThresholdClassifier",
    )
    assert is_decided_at(Fitted(tmp_path / "c", own, rare), 0.02)


def test_weights_multiply_and_rows_come_oldest_first(tmp_path):
    table = pd.DataFrame({"day": [3, 2, 1, 0, 4, 5], "weight": 2.0, "y": ["no", "yes"] * 3})
    given = {"train": {"half_life": 1}, "time": "day", "class_weights": {"yes": 10}}
    estimator = Fitted(tmp_path, RECORDER, table, **given).predictor.estimator
    assert estimator.X.to_dict("list") == {"day": [0, 1, 2, 3]}
    assert estimator.weights * 15 / 8 == pytest.approx([10, 2, 40, 8])


def test_weights_reach_a_pipeline_in_a_search_and_are_undone_in_the_probabilities(tmp_path):
    code = returning(
        "GridSearchCV(make_pipeline(encoded(), LogisticRegression()), {}, cv=2)",
        "from sklearn.model_selection import GridSearchCV",
    )
    outputs = Fitted(tmp_path, code, customers(), class_weights={"yes": 20}).outputs()
    share = (customers()["churn"] == "yes").mean()
    assert (outputs["prediction"] == b"yes").mean() > share + 0.1
    assert outputs["probabilities"][:, 1].mean() == pytest.approx(share, abs=0.04)


def test_weights_that_an_estimator_cannot_take_are_not_dropped_in_silence(tmp_path):
    code = RECORDER.replace(", sample_weight=None", "").replace("sample_weight", "None")
    with pytest.raises(SettingError, match="task.class_weights: .* takes no sample_weight"):
        Fitted(tmp_path / "a", code, customers(), class_weights="balanced")
    weighted = customers().assign(weight=2.0)[["spend", "weight", "churn"]]
    assert "data.weight" in Fitted(tmp_path / "b", code, weighted).fitter.notes[0]


def test_a_table_over_the_budget_is_sampled(tmp_path):
    frame = Fitted(tmp_path, LINEAR, customers(3000), max_megabytes=0.02).table.frame
    assert 8_000 < frame.memory_usage().sum() < 20_000


def test_a_run_is_repeatable_although_the_user_sets_no_seed(tmp_path):
    code = returning(
        "make_pipeline(encoded(), ExtraTreesRegressor(3))", "from sklearn.ensemble import *"
    )
    table = customers()[["plan", "visits", "spend"]]
    first, second = (Fitted(tmp_path / n, code, table).outputs()["prediction"] for n in "ab")
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("rows", [1, 600])
def test_predicting_starts_no_process_whatever_n_jobs_says(tmp_path, rows):
    code = """
    import os
    from joblib import Parallel, delayed
    class Mine:
        def fit(self, X, y): pass
        def predict(self, X): return Parallel(2)(delayed(os.getpid)() for _ in range(len(X)))
    def make(): return Mine()
    """
    fitted = Fitted(tmp_path, code, customers(600)[["visits", "spend"]])
    assert set(fitted.outputs(fitted.rows[:rows])["prediction"]) == {os.getpid()}


def faulty(fit="pass", predict="np.repeat('no', len(X))", proba="np.full((len(X), 2), 0.5)"):
    return f"""
    class Mine:
        def fit(self, X, y): {fit}
        def predict(self, X): return {predict}
        def predict_proba(self, X): return {proba}
    def make(): return Mine()
    """


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (faulty(fit="X['spent']"), f"in fit, at mine.py:{FIRST_LINE + 1}: KeyError: 'spent'"),
        (faulty(proba="np.ones(len(X))"), rf"mine.py:{FIRST_LINE + 3}, returned the shape \(200,"),
        (faulty(predict="['no']"), r"shape \(1,\) for 200 rows, where \(200,\) is needed"),
        (faulty(predict="np.repeat('nay', len(X))"), "'nay', which is not one of the classes"),
        (faulty(proba="np.full((len(X), 2), np.nan)"), "NaN or infinity for 200 of 200 rows"),
        (faulty(proba="np.full((len(X), 2), 3)"), "not probabilities"),
        (faulty(fit="self.rows = iter(x for x in y)"), "to be stored: TypeError: cannot pickle"),
        (returning("LogisticRegression()"), f"mine.py:{FIRST_LINE} failed in fit: .* to float"),
        ("import absent", f"imported, at mine.py:{FIRST_LINE}: ModuleNotFoundError"),
        (returning("None"), "returns None, but an object with the methods fit and predict"),
        (returning("LinearRegression()"), 'a regressor, but "churn" is read as classes'),
    ],
    ids=range(11),
)
def test_a_failure_names_the_cause_and_the_line(tmp_path, code, message):
    with pytest.raises((EstimatorError, SettingError), match=message):
        Fitted(tmp_path, code, customers())


def test_a_row_that_the_estimator_cannot_take_is_refused(tmp_path):
    fitted = Fitted(tmp_path, LINEAR, customers())
    with pytest.raises(RefusedInputError, match=r"unknown categories \['gold'\]"):
        fitted.outputs(fitted.rows[:1].set_column(1, "plan", pa.array(["gold"])))


def test_a_stored_estimator_still_names_the_line_that_fails(tmp_path):
    fitted = Fitted(
        tmp_path, faulty(predict="['no'] * len(X) + [] * (1 // (len(X) - 1))"), customers()
    )
    with pytest.raises(RefusedInputError, match=f"in predict, at mine.py:{FIRST_LINE + 2}: Zero"):
        fitted.outputs(fitted.rows[:1])


def test_columns_are_ranked_although_shuffling_some_makes_rows_that_are_refused(tmp_path):
    table = customers().eval("start = visits * 9.5").eval("end = start + 1")
    code = returning("make_pipeline(FunctionTransformer(hours), LogisticRegression())")
    code += "\ndef hours(X): return np.column_stack([X.spend, np.log(X.end - X.start)])"
    fitted = Fitted(tmp_path, code, table[["start", "end", "spend", "churn"]])
    predict, scorecard = ServedModel(fitted.folder).predict, fitted.fitter.task.scorecard()
    found = importances(predict, fitted.rows, ["start", "end", "spend"], scorecard, "auc", 900)
    assert [(own.column, own.importance > 0.3) for own in found.columns] == [("spend", True)]


def test_the_threads_of_a_booster_do_not_spin_for_long_while_others_want_the_cores():
    environment = {k: v for k, v in os.environ.items() if "OMP_" not in k}
    library = "ctypes.CDLL('libgomp.so.1')"
    command = [sys.executable, "-c", f"import ctypes, trainer_module; {library}"]
    environment["OMP_DISPLAY_ENV"] = "verbose"
    shown = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "GOMP_SPINCOUNT = '2000'" in shown.stderr


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("X[['spend']].fillna(X.spend.median()).fillna(0)", "another prediction alone than in a"),
        ("pd.get_dummies(X).fillna(0)", "It takes that row in a batch"),
    ],
)
def test_a_step_that_learns_from_the_batch_is_refused(tmp_path, step, cause):
    imports = "import pandas as pd\nfrom sklearn.preprocessing import FunctionTransformer"
    imports += "\nfrom sklearn.linear_model import LogisticRegression"
    imports += "\nfrom sklearn.pipeline import make_pipeline"
    steps = f"FunctionTransformer(lambda X: {step}), LogisticRegression()"
    table = customers().rename(columns={"churn": "y"})
    table["spend"] = (table["spend"] + 3).mask(table.index % 50 == 49)
    with pytest.raises(EstimatorError, match=cause):
        Fitted(tmp_path, returning(f"make_pipeline({steps})", imports), table)
