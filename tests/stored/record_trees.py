"""Archives a project with trees, a refit and a prediction log, with a release's own code.

With that release unpacked in OLD, from the top of this repository:

    PYTHONPATH=OLD python -P tests/stored/record_trees.py COMMIT
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from tests.stored.record import kept
from tests.support import TINY_TASK, TINY_TRAIN, Project, customers


def orders(rows, seed, first_day):
    random = np.random.default_rng(seed)
    return customers(rows, seed).assign(
        order=[f"order-{seed}-{number}" for number in range(rows)],
        placed=pd.Timestamp(first_day) + pd.to_timedelta(np.arange(rows) // 5, "D"),
        zip=random.choice(["02134", "10001", "00501"], rows),
        clerk=random.choice(["a", "b"], rows),
    )


def main(commit):
    os.environ |= {"LOGNAME": "ci", "PYTHONDONTWRITEBYTECODE": "1"}
    target = Path(__file__).with_name(commit)
    target.mkdir()
    with tempfile.TemporaryDirectory(prefix="recorded-") as folder:
        data = {"path": "data.csv", "label": "churn", "ignore": ["clerk"]}
        trees = {"learners": ["trees", "network"], "trees": {"rounds": 20, "leaves": 4}}
        project = Project(
            Path(folder),
            orders(600, 0, "2026-01-01"),
            data=data | {"split": {"time": "placed"}},
            task=TINY_TASK | trees,
            train=TINY_TRAIN | {"refit": True},
            monitor={"id": "order", "labels": "later.csv"},
        )
        project.write(orders(300, 1, "2026-05-01"), "later.csv")
        project.command("run").check_returncode()
        project.command("predict", "later.csv", "-o", "predicted.csv").check_returncode()
        found = json.loads(project.command("monitor", "--json").stdout)
        recorded = {name: found[name] for name in ("predictions", "labelled", "metrics")}
        (project.folder / "recorded.json").write_text(json.dumps(recorded))
        with tarfile.open(target / "trees.tar.xz", "x:xz") as archive:
            archive.add(folder, ".", filter=kept)


if __name__ == "__main__":
    main(sys.argv[1])
