"""The models that were rolled back, and whether a candidate is one of them trained again."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pipeline.data.kinds import source_for
from pipeline.data.source import Precedent
from pipeline.registry import migrations
from pipeline.registry.candidates import Candidate
from pipeline.registry.provenance import ModelProvenance, inputs_in
from pipeline.registry.versions import Registry
from pipeline.workspace.config.data import Data
from pipeline.workspace.records.input_files import INPUTS_FILE


def provenance_of(candidate: Candidate, config: Mapping[str, Any]) -> ModelProvenance:
    inputs = inputs_in(candidate.examples / INPUTS_FILE)
    return ModelProvenance.of(config, candidate.records, inputs)


def provenances_of(fingerprints: Collection[str], registry: Registry) -> dict[str, ModelProvenance]:
    """Returns the provenance of each of these models, where it can still be found."""
    latest = registry.latest()
    stored = latest.recipes if latest else {}
    found = {model: stored[model] for model in fingerprints if model in stored}
    missing = set(fingerprints) - found.keys()
    return found | migrations.provenances(missing, registry.versions, registry.root)


def repeated_by(
    candidate: Candidate, config: Mapping[str, Any], others: Mapping[str, ModelProvenance]
) -> set[str]:
    """Returns the candidate's fingerprint, and those of the `others` with the same provenance."""

    def surveyed_files() -> Sequence[object]:
        layout = candidate.layout
        source = source_for(Data.model_validate(config["data"]), layout.needs)
        return source.survey(Precedent(layout, layout)).files

    ours = provenance_of(candidate, config)
    located = migrations.digest_with_full_paths(candidate.examples / INPUTS_FILE, surveyed_files)
    alike = {model for model, other in others.items() if ours.repeats(other, located)}
    return {candidate.fingerprint, *alike}


def is_withdrawn(candidate: Candidate, config: Mapping[str, Any], registry: Registry) -> bool:
    """Returns whether the candidate is a rolled-back model, or such a model trained again."""
    latest = registry.latest()
    if not (latest and latest.withdrawn):
        return False
    withdrawn = provenances_of(latest.withdrawn, registry)
    return not repeated_by(candidate, config, withdrawn).isdisjoint(latest.withdrawn)
