"""Measures how often the gate's interval holds the score on new rows, and how often a run stops.

The survey, the split and the gate are Headrace's own. LightGBM stands in for the model, so that a
trial takes a fraction of a second.
"""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import click
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.simulated_tables import DEPENDENT, INDEPENDENT, Simulated
from headrace_common.durations import as_times
from pipeline.components.checks import check
from pipeline.data import splits
from pipeline.data.survey import Survey
from pipeline.data.tables.row_keys import numbered, row_keys
from pipeline.evaluation.gate.constants import constant_outputs
from pipeline.evaluation.gate.resampling import Resampling
from pipeline.evaluation.gate.rules import judge
from pipeline.evaluation.gate.tallier import Tallier
from pipeline.workspace.config.document import Document
from pipeline.workspace.config.gate import Gate
from pipeline.workspace.config.loader import load_document
from trainer_module.data.dataset import ROW_KEY, SPLITS, Dataset, Label
from trainer_module.metrics.base import Outputs, Scorecard
from trainer_module.tasks.tabular.settings import TabularSettings


class Trial(NamedTuple):
    split: str
    """by, time, hash, or asked."""
    passed: bool = False
    holds: bool = False


def trial(table: Simulated, folder: Path, **settings: Any) -> Trial:
    table.known.to_csv(folder / "data.csv", index=False)
    data = {"path": "data.csv", "label": "y", **table.settings, **settings}
    checked = check(load_document(Document("", {"name": "trial", "data": data}), folder))
    found = checked.source.settle(checked.survey)
    if found.doubts:
        return Trial("asked")
    layout, rows = found.layout, found.sample
    keys = row_keys(rows, layout.key_columns)
    keys = numbered(keys) if layout.numbers_copies else keys
    if time := layout.split.time:
        times = as_times(rows[time])
        chosen = np.searchsorted(splits.time_starts(times, layout.split), times, "right")
    else:
        chosen = splits.by_key(keys, layout, ())
    train, held, test = (chosen == index for index in range(len(SPLITS)))
    model = _Model(table, found).fitted(train, held)

    tested = rows.append_column(ROW_KEY, pa.array(keys)).filter(test)
    resampling = Resampling.by_time(time, tested[time]) if time else Resampling()
    tallier = Tallier(model.dataset, model.scorecard, (), resampling)
    outputs, constant = model.outputs(test), model.constant(train if time else test, test.sum())
    tally = tallier.tally(tested, outputs, constant, None, constant_outputs((), constant, outputs))
    verdict = judge(tally, Gate(), model.scorecard, None)
    served = model.fitted(chosen >= 0, None) if time else model  # A split by time is refitted.
    low, high = verdict.interval or (np.nan, np.nan)
    split = "time" if time else "by" if layout.split.by else "hash"
    return Trial(split, verdict.passed, low <= served.score_on_new_rows(verdict.metric) <= high)


class _Model:
    def __init__(self, table: Simulated, found: Survey) -> None:
        whole, self._known = pd.concat([table.known, table.new]), len(table.known)
        features = {column.name: whole[column.name] for column in found.dataset().features()}
        self._features = pd.DataFrame(
            {
                name: own.astype("category") if own.dtype.kind == "O" else pd.to_numeric(own)
                for name, own in features.items()
            }
        )
        self._truth, self._classes = whole["y"].to_numpy(), np.array(found.classes, object)
        self._target = np.searchsorted(self._classes, self._truth) if found.classes else self._truth
        label = Label(
            name="y", class_counts=Counter(sorted(table.known["y"])) if found.classes else {}
        )
        self.dataset = Dataset(columns=found.dataset().columns, label=label)
        self.scorecard = Scorecard(TabularSettings().metrics(label))
        self._rounds = 300

    def fitted(self, train: np.ndarray, held: np.ndarray | None) -> "_Model":
        kind = {"objective": "multiclass", "num_class": len(self._classes)}
        settings: dict[str, Any] = {"num_leaves": 15, "min_data_in_leaf": 5}
        settings |= {"num_threads": 1, "verbosity": -1}
        sets = [
            lightgbm.Dataset(self._features.iloc[rows], self._target[rows])
            for rows in (np.flatnonzero(own) for own in (train, held) if own is not None)
        ]
        settings |= (kind if len(self._classes) else {}) | {
            "early_stopping_round": 15 * len(sets[1:])
        }
        self._booster = lightgbm.train(settings, sets[0], self._rounds, sets[1:])
        self._rounds = self._booster.current_iteration()
        return self

    def outputs(self, chosen: np.ndarray) -> Outputs:
        scores = np.asarray(self._booster.predict(self._features.iloc[np.flatnonzero(chosen)]))
        if not len(self._classes):
            return {"prediction": scores}
        # The threshold is not what is measured here, so each class counts the same.
        named = self._classes[(scores / scores.mean(axis=0)).argmax(axis=1)]
        return {"prediction": named, "probabilities": scores}

    def constant(self, chosen: np.ndarray, count: int) -> Outputs:
        """The best answer for the chosen rows, so many times."""
        target = self._target[np.flatnonzero(chosen)]
        if not len(self._classes):
            return {"prediction": np.full(count, target.mean())}
        shares = np.bincount(target, minlength=len(self._classes)) / len(target)
        named = np.full(count, self._classes[shares.argmax()], object)
        return {"prediction": named, "probabilities": np.tile(shares, (count, 1))}

    def score_on_new_rows(self, metric: str) -> float:
        is_new = np.arange(len(self._truth)) >= self._known
        terms = self.scorecard.terms(
            pa.record_batch({"y": self._truth[is_new]}), self.outputs(is_new)
        )
        return self.scorecard.value(metric, terms.merged().total())


def _share(found: list[bool]) -> str:
    return f"{np.mean(found):.0%}" if found else ""


@click.command()
@click.option("--trials", default=200, show_default=True, help="Of each kind of table.")
def main(trials: int) -> None:
    click.echo("| Table | Split | Asked | Rejected | The interval holds | With `by: []` |")
    click.echo("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, simulate in (INDEPENDENT | DEPENDENT).items():
            found, by_row = [], []
            for table in (simulate(np.random.default_rng(seed)) for seed in range(trials)):
                found.append(trial(table, Path(scratch)))
                if name in DEPENDENT:
                    by_row.append(trial(table, Path(scratch), split={"by": []}).holds)
            ran = [own for own in found if own.split != "asked"]
            used = Counter(own.split for own in ran).most_common()
            cells = [
                name,
                ", ".join(f"{split} {count / trials:.0%}" for split, count in used),
                _share([own.split == "asked" for own in found]),
                _share([not own.passed for own in ran]),
                _share([own.holds for own in ran]),
                _share(by_row),
            ]
            click.echo(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
