"""The scores that a version had at the gate, stated in today's costs."""

from typing import TYPE_CHECKING

from headrace_common import damage
from pipeline.evaluation.gate.slices import OVERALL
from pipeline.evaluation.gate.tally import CANDIDATE, Tally
from pipeline.registry.versions import VERDICT_FILE, Version
from pipeline.workspace.records.verdict import Verdict
from trainer_module.cost_settings import cost_of
from trainer_module.data.dataset import Label
from trainer_module.metrics.names import COST, is_cost
from trainer_module.task_settings import SupervisedSettings, TaskSettings
from trainer_module.tasks.registry import loaded_settings

if TYPE_CHECKING:
    from trainer_module.task import Task

_MOST_CELLS = 2500


def with_costs(verdict: Verdict, tally: Tally, task: "Task") -> Verdict:
    """Adds to the verdict what `recorded_scores` will need."""
    counts, cells = task.scorecard().confusion(tally.sums[CANDIDATE, OVERALL].total()), []
    if (
        isinstance(task.settings, SupervisedSettings)
        and counts is not None
        and counts.nnz <= _MOST_CELLS
    ):
        classes, found = task.dataset.label.classes, counts.tocoo()
        each = zip(found.row, found.col, found.data.tolist(), strict=True)
        cells = [(classes[true], classes[said], rows) for true, said, rows in each if rows]
    return verdict.model_copy(update={"costs": costs_of(task.settings), "confusion": cells})


def recorded_scores(version: Version, task: TaskSettings, label: Label) -> dict[str, float | None]:
    """Returns the version's scores on its test split, with `cost` by the task's costs.

    The version may have been pushed with other costs or with none. Its cost is then worked out from
    its confusion matrix, and left out if it has none.
    """
    scores, settings = dict(version.record.metrics) if version.record else {}, loaded_settings(task)
    if not (isinstance(settings, SupervisedSettings) and settings.costs):
        return scores
    verdict = damage.read_record(Verdict, version.folder / VERDICT_FILE)
    if verdict and verdict.costs == costs_of(settings):
        return scores
    scores = {name: value for name, value in scores.items() if not is_cost(name)}
    if not (verdict and verdict.confusion):
        return scores
    cells = settings.cost_cells(label)
    total = sum(rows * cost_of(cells, true, said) for true, said, rows in verdict.confusion)
    return {COST: total / sum(rows for *_, rows in verdict.confusion), **scores}


def costs_of(task: TaskSettings) -> dict[str, object]:
    """Returns the settings that give the metric `cost` its meaning, or none if it has no costs."""
    settings = loaded_settings(task)
    has_costs = isinstance(settings, SupervisedSettings) and settings.costs
    return settings.model_dump(mode="json", include={"costs", "positive"}) if has_costs else {}
