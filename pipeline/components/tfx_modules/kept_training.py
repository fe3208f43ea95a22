"""Keeps a trained model while the user answers a question about it, so that it is trained once."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from headrace_common import atomic
from headrace_common.base_models import Record
from pipeline.workspace.records.part_folders import discard, is_whole, seal
from pipeline.workspace.storage.digests import DigestMemo, input_digest

_RECORD = "training.json"


class KeptTraining(Record):
    """What the call of `run_fn` showed, beside its outputs."""

    files_read: dict[str, str]
    tried_keras: int | None
    notes: list[str]

    def keep(self, outputs: Mapping[str, Path], part: Path) -> None:
        """Moves the Trainer's outputs to a folder under the root's `parts`."""
        discard(part)
        with atomic.writing_folder(part) as draft:
            for name, folder in outputs.items():
                shutil.move(folder, draft / name)
            self.write(draft / _RECORD)
        seal(part)


def restore(part: Path, outputs: Mapping[str, Path], memo: DigestMemo) -> KeptTraining | None:
    """Fills the outputs from `part`, unless it is damaged or a file that was read has changed."""
    if not is_whole(part, memo):
        return None
    kept = KeptTraining.read(part / _RECORD)
    if any(input_digest(Path(file), memo) != own for file, own in kept.files_read.items()):
        return None
    for name in (name for name in outputs if (part / name).exists()):
        shutil.copytree(part / name, outputs[name], dirs_exist_ok=True)
    discard(part)
    return kept
