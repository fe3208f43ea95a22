"""The Pusher stage, which publishes a model that passed the gate as the next version.

With `push.trial` or `push.approve`, it stages the model instead.
"""

from pathlib import Path
from typing import ClassVar

from tfx.types import standard_artifacts as artifacts

from headrace_common.locations import portable
from pipeline.components.stage import LIVE_MODEL, Outcome, Stage
from pipeline.registry.candidates import Candidate
from pipeline.registry.publishing import release, stage
from pipeline.registry.staging import Staged, Staging
from pipeline.registry.turns import lost_trial, share_for, why_undecidable
from pipeline.registry.uploads import OvertakenError
from pipeline.registry.versions import LiveVersionChangedError, OnHoldError, Registry, Version
from pipeline.registry.withdrawals import is_withdrawn
from pipeline.workspace.records.stages import Status
from pipeline.workspace.records.verdict import VERDICT_FILE, Verdict

_MADE_BY = {
    "examples": "ExampleGen",
    "statistics": "StatisticsGen",
    "schema": "SchemaGen",
    "anomalies": "ExampleValidator",
    "transform_graph": "Transform",
    "model": "Trainer",
    "model_blessing": "Evaluator",
    "refitted_model": "Refitter",
}


class Pusher(Stage):
    inputs: ClassVar = {
        "examples": artifacts.Examples,
        "statistics": artifacts.ExampleStatistics,
        "schema": artifacts.Schema,
        "anomalies": artifacts.ExampleAnomalies,
        "model": artifacts.Model,
        "model_blessing": artifacts.ModelBlessing,
        LIVE_MODEL: artifacts.Model,
    }
    optional_inputs = ("transform_graph", "refitted_model")
    outputs: ClassVar = {"pushed_model": artifacts.PushedModel}

    def execute(self) -> Outcome:
        Staging(Registry.of(self.config)).end_out_of_date()
        outcome, vertex = self._push(), self.config.vertex
        # An unchanged version is registered too, in case an earlier upload failed.
        live = None if outcome.verdict == "staged" else outcome.folder
        if live and vertex and vertex.registry and self.options.orchestrator == "vertex":
            from pipeline.vertex.models import register

            register(vertex, self.config.name, Version(live))
        return outcome

    def _push(self) -> Outcome:
        verdict = Verdict.read(self.paths["model_blessing"] / VERDICT_FILE)
        if objections := [*(() if verdict.passed else verdict.reasons), *self.vetoes]:
            return _not_pushed("rejected", "; ".join(objections))
        registry, live = Registry.of(self.config), self.live
        registry.live()  # It may have been lost or damaged since the run began.
        folders = {
            stage: self.paths[name].parent for name, stage in _MADE_BY.items() if name in self.paths
        }
        candidate = Candidate(self.run, folders)
        if objection := candidate.refit_objection:
            return _not_pushed("rejected", objection)
        config = self.config.model_dump(mode="json", exclude_unset=True)
        if live and live.fingerprint == candidate.fingerprint:
            return _not_pushed(
                "unchanged", f"this model is live as version {live.number}", live.folder
            )
        if is_withdrawn(candidate, config, registry):
            if not live:
                why = "this model was rolled back; `headrace promote` pushes it all the same"
                return _not_pushed("rejected", why)
            why = f"this model was rolled back, so version {live.number} stays live"
            return _not_pushed("unchanged", why, live.folder)
        push, staging = self.config.push, Staging(registry)
        if (lost := lost_trial(staging, candidate, config, push)) and lost.ending:
            how = "was withdrawn" if lost.ending.outcome == "withdrawn" else "did not win its trial"
            why = f"this model {how} ({lost.ending.reason})"
            if not live:
                return _not_pushed("rejected", f"{why}; `headrace promote` pushes it all the same")
            return _not_pushed(
                "unchanged", f"{why}, so version {live.number} stays live", live.folder
            )
        replaces, reason = live.number if live else 0, "; ".join(verdict.reasons)
        try:
            if push.approve or share_for(push, bool(live)) is not None:
                earlier = {own.terms.run for own in staging.open()}
                staged = stage(registry, candidate, replaces, config, reason, push)
                return self._staged(staged, staging.current(), staged.terms.run in earlier)
            version = release(registry, candidate, replaces, config, reason)
        except OvertakenError as error:
            return _not_pushed("rejected", f"{error}; run again to compare with its model")
        except LiveVersionChangedError as error:
            problem = f"version {error} went live while this model was judged"
            return _not_pushed("rejected", f"{problem}; run again to compare with it")
        except OnHoldError as hold:
            return _not_pushed(
                "rejected", f"{hold}; `headrace rollback --lift` allows pushes again"
            )
        properties = {
            "pushed": 1,
            "pushed_version": str(version.number),
            "pushed_destination": str(version.folder),
        }
        paths = {"pushed_model": version.folder}
        return Outcome(
            "ran",
            f"version {version.number}",
            version.folder,
            paths,
            {"pushed_model": properties},
            "pushed",
        )

    def _staged(self, staged: Staged, current: Staged | None, is_old: bool) -> Outcome:
        """Says what the candidate is staged for, and what can make it live."""
        terms = staged.terms
        parts = [f"this model is staged{' already' * is_old} for {terms.purpose}"]
        if current and current.terms.run != terms.run:
            parts.append(f"it waits until the trial of the run {current.terms.run} has ended")
        if staged.is_on_trial and (lack := why_undecidable(self.config)):
            parts.append(f"only `headrace promote` can end the trial, because {lack}")
        elif terms.needs_approval:
            parts.append("`headrace promote` makes it live")
        elif current and current.terms.run == terms.run:
            deadline = staged.deadline(self.config.push.trial_days)
            parts.append(f"the monitor decides the trial, which ends by {deadline:%Y-%m-%d}")
        folder = staged.model.folder
        properties = {"pushed_model": {"pushed": 0, "staged_destination": portable(folder)}}
        status: Status = "skipped" if is_old else "ran"
        return Outcome(status, "; ".join(parts), folder, properties=properties, verdict="staged")


def _not_pushed(verdict: str, why: str, folder: Path | None = None) -> Outcome:
    return Outcome(
        "skipped", why, folder, properties={"pushed_model": {"pushed": 0}}, verdict=verdict
    )
