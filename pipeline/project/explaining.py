"""`explain`: ranks the columns by how much a version's score depends on each."""

from headrace_common.errors import ConfigError
from pipeline.data.kinds import source_type
from pipeline.evaluation.gate.importance import importances
from pipeline.project.predicting import require_live
from pipeline.project.results import Explanation
from pipeline.project.running import outputs_through
from pipeline.registry.versions import Registry, Version
from pipeline.workspace.config.config import Config
from pipeline.workspace.config.loader import LoadedConfig
from pipeline.workspace.records.reference import Reference
from trainer_module.data.dataset import Dataset, bundles, row_groups
from trainer_module.tasks.registry import create_task


def explain(loaded: LoadedConfig, version: str | None) -> Explanation:
    config = loaded.require_valid()
    chosen = Registry.of(config).named(version) if version else require_live(loaded)
    if not chosen.layout or not source_type(chosen.layout.needs.kind).has_plain_columns:
        raise ConfigError("explain works only for models that Headrace trained on a table.")
    found = chosen.reference if chosen.reference.columns else _measured(loaded, config, chosen)
    ranking = found.model_dump(include=set(Explanation.model_fields))
    return Explanation(version=chosen.number, **ranking)


def _measured(loaded: LoadedConfig, config: Config, version: Version) -> Reference:
    """Ranks the columns now. Versions of wide tables and of earlier releases store no ranking."""
    examples = outputs_through(loaded, "ExampleGen")["ExampleGen"] / "examples"
    from pipeline.evaluation.gate.baseline import Baseline

    task = create_task(config.task, dataset := Dataset.of_examples(examples))
    rows = next(bundles(row_groups(examples, dataset.shards_of("test")))).load()
    assert version.layout
    names = [column.name for column in version.layout.columns if column.role == "feature"]
    model, scorecard = Baseline(version, False), task.scorecard()
    try:
        rows = rows.filter(Baseline(version, True).score(rows, task)[0])
        if not len(rows):
            raise ValueError("it was trained on all of today's test rows")
        metric = config.gate.metric or scorecard.names[0]
        return importances(
            lambda some: model.score(some, task)[1], rows, names, scorecard, metric, 10**5
        )
    except ValueError as error:
        raise ConfigError(f"Version {version.number} cannot be scored: {error}.") from None
