"""Fits and exports a user's estimator from a table, without a pipeline."""

import textwrap

import pyarrow as pa
import pyarrow.parquet as pq

from trainer_module.data.dataset import ARROW_TYPES, Column, Dataset, Label, Shard
from trainer_module.estimators.calibration import calibrated
from trainer_module.estimators.fitting import Fitter
from trainer_module.estimators.frames import in_full_precision, own_spelling
from trainer_module.estimators.training_table import TrainingTable, exact_dtypes
from trainer_module.export.estimator_runtime import export_estimator
from trainer_module.export.served import ServedModel
from trainer_module.tasks.estimator.settings import EstimatorSettings
from trainer_module.tasks.external import ExternalTask
from trainer_module.train_settings import TrainSettings

IMPORTS = """\
import numpy as np, pandas as pd
from sklearn.base import *
from sklearn.compose import *
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
def encoded(): return make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough")
"""
FIRST_LINE = IMPORTS.count("\n") + 1
LINEAR = "def make(): return make_pipeline(encoded(), LogisticRegression())"
_TYPES = {"f": "number", "i": "number", "O": "category", "b": "boolean", "M": "datetime"}


def write_code(folder, code, name="mine.py"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(IMPORTS + textwrap.dedent(code).strip() + "\n")


class Fitted:
    """The table's last column is the label, and its last third is the eval split."""

    def __init__(self, folder, code, table, types=(), train=(), time=None, words=(), **settings):
        write_code(folder / "code", code)
        types = {name: _TYPES[table[name].dtype.kind] for name in table} | dict(types)
        name, cut = table.columns[-1], len(table) * 2 // 3
        roles = {name: "label", "weight": "weight"}
        columns = [Column(name=n, type=t, role=roles.get(n, "feature")) for n, t in types.items()]
        self.rows = pa.record_batch(
            {n: pa.array(table[n], from_pandas=True).cast(ARROW_TYPES[t]) for n, t in types.items()}
        )
        shards, labels = [], self.rows[name].to_pylist()
        for split, rows in (("train", self.rows[:cut]), ("eval", self.rows[cut:])):
            pq.write_table(pa.table(rows), folder / split)
            shards.append(Shard(split=split, source="data", file=split, rows=len(rows)))
        classes = sorted(set(labels)) if types[name] == "category" else []
        label = Label(name=name, class_counts={c: labels[:cut].count(c) for c in classes})
        dataset = in_full_precision(Dataset(columns=columns, label=label, shards=shards))
        given = EstimatorSettings(estimator=f"{folder}/code/mine.py:make", **settings)
        task, train = ExternalTask(given, dataset), TrainSettings(**dict(train))
        spellings = own_spelling(classes, table[name].dtype.kind in "if")
        dtypes = exact_dtypes(folder, dataset, list(table.select_dtypes(int)), dict(words))
        self.fitter = Fitter(task, train, spellings, dict(words), dtypes)
        self.table = TrainingTable.read(folder, task, train, time)
        self.predictor = calibrated(self.fitter.fit(self.table), task, folder)
        self.folder = folder / "model"
        export_estimator(self.predictor, dataset, self.table.frame, folder / "code", self.folder)

    def outputs(self, rows=None):
        return ServedModel(self.folder).predict(self.rows if rows is None else rows)

    def accuracy(self):
        truth = [name.encode() for name in self.rows.columns[-1].to_pylist()]
        return (self.outputs()["prediction"] == truth).mean()
