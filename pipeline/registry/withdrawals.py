"""The models that were rolled back, and whether a candidate is one of them trained again."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from headrace_common.errors import HeadraceError
from headrace_common.locations import portable
from pipeline.data.kinds import source_for
from pipeline.data.source import Precedent
from pipeline.registry.candidates import Candidate
from pipeline.registry.lineage.differences import Provenance
from pipeline.registry.provenance import Move, Recipe
from pipeline.registry.versions import Registry
from pipeline.workspace.config.data import Data
from pipeline.workspace.metadata.runs import all_runs
from pipeline.workspace.records.input_files import INPUTS_FILE, Input, read_inputs
from pipeline.workspace.storage.digests import value_digest
from pipeline.workspace.storage.mirror import fetch


def recipe_of(candidate: Candidate, config: Mapping[str, Any]) -> Recipe:
    return Recipe.of(config, candidate.records, _inputs(candidate.examples / INPUTS_FILE))


def recipes_of(fingerprints: Collection[str], registry: Registry) -> dict[str, Recipe]:
    """An early version stored none, so its recipe comes from its folder, or else from its run."""
    latest = registry.latest()
    stored = latest.recipes if latest else {}
    found = {model: stored[model] for model in fingerprints if model in stored}
    sources = _provenances(registry)
    while len(found) < len(fingerprints) and (source := next(sources, None)):
        model = source.stages["Trainer"].fingerprint
        if model in fingerprints and model not in found:
            found[model] = Recipe.of(source.config, source.stages, _inputs(source.inputs))
    return found


def repeated_by(
    candidate: Candidate, config: Mapping[str, Any], recipes: Mapping[str, Recipe]
) -> set[str]:
    """The fingerprints of the models that the candidate is, or was trained like."""
    recipe = recipe_of(candidate, config)
    listing = cache(lambda: _listing(candidate, config))

    def located_inputs(move: Move) -> str:
        # This is ExampleGen's formula in Headrace 0.1.0, whose records it is compared with.
        return value_digest(
            [
                [[[[move(path), digest] for path, digest in paths], source, split, facts], span]
                for paths, source, split, facts, span in listing()
            ]
        )

    alike = {model for model, other in recipes.items() if recipe.repeats(other, located_inputs)}
    return {candidate.fingerprint, *alike}


def is_withdrawn(candidate: Candidate, config: Mapping[str, Any], registry: Registry) -> bool:
    latest = registry.latest()
    if not (latest and latest.withdrawn):
        return False
    recipes = recipes_of(latest.withdrawn, registry)
    return not repeated_by(candidate, config, recipes).isdisjoint(latest.withdrawn)


def _provenances(registry: Registry) -> Iterator[Provenance]:
    yield from (Provenance.of_version(v) for v in registry.versions() if v.record)
    runs = all_runs(registry.root) if registry.root else []
    for run in sorted(runs, key=lambda run: run.status != "pushed"):
        if "Trainer" in (provenance := Provenance.of_run(run)).stages:
            yield provenance


def _inputs(path: Path | None) -> list[Input] | None:
    with suppress(OSError, ValueError):
        if path:
            fetch(path)
            return list(read_inputs(path))
    return None


def _listing(candidate: Candidate, config: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """Each input's paths with their digests, and its source, split, facts and span."""
    inputs = _inputs(candidate.examples / INPUTS_FILE) or []
    digests, layout = {file.path: file.sha256 for file in inputs}, candidate.layout
    source = source_for(Data.model_validate(config["data"]), layout.needs)
    with suppress(HeadraceError):  # A run may be promoted when its data is gone.
        # Only the source knows an image's label, and which files belong together.
        files = source.survey(Precedent(layout, layout)).files
        if any(file.facts for file in files):
            return [
                (
                    [(p, digests.get(p)) for p in map(portable, f.paths)],
                    f.source,
                    f.split,
                    f.facts,
                    f.span,
                )
                for f in files
            ]
    return [([(i.path, i.sha256)], i.source, i.split, None, i.span) for i in inputs]
