"""What `predict` does with a model of images before it writes: the threshold, and pictures."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from headrace_common.errors import ConfigError
from headrace_common.locations import resolved
from headrace_common.progress import watcher
from pipeline.data.media.source import MediaSource
from pipeline.serving.batch.media_writers import Write, new_folder, stem_of, writer_of_kind
from pipeline.serving.batch.model import Model
from pipeline.serving.batch.scoring import Scorer, Scores
from pipeline.serving.output_paths import require_empty, require_unread, require_writable
from pipeline.serving.trial import mixed
from trainer_module.data.dataset import Label
from trainer_module.export.model_files import DESCRIPTION, ModelDescription
from trainer_module.metrics.base import Outputs
from trainer_module.metrics.detection import from_score
from trainer_module.metrics.names import SCORE_THRESHOLD

if TYPE_CHECKING:
    from pipeline.serving.batch.painters import Painter

_MOST_NAME_BYTES = 240


@dataclass(frozen=True)
class MediaExtras:
    min_score: float | None = None
    """The least score of a box that is written. The default is the model's threshold."""
    draw: Path | None = None
    """The folder for the pictures."""
    explain: bool = False

    def require_possible(self, model: Model, source: str, output: Path) -> None:
        """Refuses an option that this model cannot follow, and a folder that is unsafe."""
        kind, score = model.layout.needs.kind, self.min_score
        if score is not None and kind != "boxes":
            raise ConfigError("--min-score is for detectors, and this model finds no boxes.")
        if score is not None and not (isinstance(score, int | float) and 0 <= score <= 1):
            raise ConfigError(f"--min-score: expected a number from 0 to 1, got {score!r}.")
        if self.explain and not (model.source_type.has_plain_columns or kind == "images"):
            raise ConfigError("--explain is for models of tables, and for image classifiers.")
        if self.draw is None:
            return
        if not (kind in ("boxes", "tiles") or (kind == "images" and self.explain)):
            raise ConfigError(
                "--draw shows a detector's boxes, a segmentation's masks or, with --explain, an "
                "image classifier's heat maps."
            )
        if _real(self.draw).is_relative_to(_real(output)):
            raise ConfigError(f"--draw: {self.draw} is within OUTPUT. Name a folder beside it.")
        require_writable(self.draw, True)
        require_unread(self.draw, str(resolved(source)), "INPUT", MediaSource.skipped_names, True)


def default_pictures(model: Model, output: Path, explain: bool) -> Path | None:
    """Returns the folder beside the output that gets the heat maps, if there are to be any."""
    if not (explain and model.layout.needs.kind == "images"):
        return None
    folder = output.parent / f"{output.stem}_heat_maps"
    try:
        require_empty(folder)
    except ConfigError:
        advice = "Remove it, or name another folder with --draw."
        raise ConfigError(f"{folder}, which gets the heat maps, exists already. {advice}") from None
    return folder


@contextmanager
def writer_with(extras: MediaExtras, output: Path, model: Model, label: Label) -> Iterator[Write]:
    """Yields the model's writer, which also draws."""
    gallery = None
    with ExitStack() as stack:
        if extras.draw:
            draft = stack.enter_context(new_folder(extras.draw))
            gallery = _Gallery(draft, model, label)
            if _real(output).is_relative_to(_real(extras.draw)):
                output = draft / _real(output).relative_to(_real(extras.draw))
        write = stack.enter_context(writer_of_kind(output, model, label))

        def write_and_draw(rows: pa.RecordBatch, outputs: Outputs) -> None:
            write(rows, outputs | gallery.add(rows, outputs) if gallery else outputs)

        yield write_and_draw


def box_filter(scorer: Scorer, given: float | None) -> Callable[[Scores], Outputs]:
    """Returns a function that gives the answers without the boxes that score too low.

    Each image is held to the threshold of the model that answered it.
    """
    ours = _least_score(scorer.model, given)
    theirs = _threshold_of(scorer.canary) if scorer.canary and given is None else given

    def kept(scores: Scores) -> Outputs:
        live = scores.own if ours is None else from_score(scores.own, ours)
        if not scores.by_candidate.any():
            return live
        answers = scores.answers if theirs is None else from_score(scores.answers, theirs)
        return mixed(live, answers, scores.by_candidate)

    return kept


def _threshold_of(model: Model) -> float | None:
    if model.source_type.prediction_form != "boxes":
        return None
    return ModelDescription.read(model.folder / DESCRIPTION).calibration.get(SCORE_THRESHOLD)


def _least_score(model: Model, given: float | None) -> float | None:
    """A version of an earlier release has no threshold, and all its boxes are written."""
    if given is not None or model.source_type.prediction_form != "boxes":
        return given
    if (least := _threshold_of(model)) is None:
        watcher().noted("This model has no threshold, so all boxes are kept. --min-score sets one.")
    else:
        watcher().noted(
            f"Boxes that score under {least:g}, the model's threshold, are left out. "
            "For a COCO evaluation, keep all with --min-score 0."
        )
    return least


class _Gallery:
    """Saves a picture of each row in a draft of the folder."""

    def __init__(self, draft: Path, model: Model, label: Label) -> None:
        self._draft, self._model, self._label = draft, model, label

    def add(self, rows: pa.RecordBatch, outputs: Outputs) -> Outputs:
        """Returns the columns that a classifier's table gains."""
        kind, painter, added = self._model.layout.needs.kind, self._painter, []
        paint = {"boxes": painter.boxes, "tiles": painter.mask, "images": painter.heat}[kind]
        is_voted = "embedding" in outputs and "probabilities" not in outputs
        if kind == "images" and (is_voted or not self._label.name):
            raise ConfigError("--explain is for classifiers, and this model makes embeddings.")
        for index in range(len(rows)):
            [row] = rows.slice(index, 1).to_pylist()
            picture, values = paint(row, {n: own[index : index + 1] for n, own in outputs.items()})
            name = self._free_name(row)
            picture.save(self._draft / name, quality=92, subsampling=0, compress_level=3)
            added.append({"heat_map": str(name), **values})
        if kind != "images" or not added:
            return {}
        return {name: np.array([own[name] for own in added]) for name in added[0]}

    @cached_property
    def _painter(self) -> "Painter":
        from pipeline.serving.batch.painters import Painter
        from trainer_module.export.served import ServedModel

        return Painter(ServedModel.at(self._model.folder), self._label)

    def _free_name(self, row: Mapping[str, Any]) -> PurePosixPath:
        """Returns the input's own name for a JPEG or PNG file. Other names gain ".png"."""
        stem, suffix = stem_of(row), "" if row["place"] else PurePosixPath(row["file"]).suffix
        ending = suffix if suffix.lower() in (".jpg", ".jpeg", ".png") else f"{suffix}.png"
        start = stem.name.encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
        (self._draft / stem.parent).mkdir(parents=True, exist_ok=True)
        marks = itertools.chain([""], map("-{}".format, itertools.count(2)))
        names = (stem.parent / f"{start}{mark}{ending}" for mark in marks)
        return next(name for name in names if not (self._draft / name).exists())


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
