"""Watches the images that the server is sent, and says when their camera seems broken."""

import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pipeline.data.media.camera_check import KINDS, CameraCheck, CameraReference
from pipeline.data.media.image_measures import SIDE, measures_of, picture_column
from pipeline.registry.version_folder import CAMERA_FILE, Version
from pipeline.serving.server.metrics import Metrics
from trainer_module.data.dataset import Column


class CameraWatch:
    """Keeps a gauge for each kind of fault, and announces each change. It refuses nothing."""

    def __init__(
        self,
        version: Version,
        features: Sequence[Column],
        metrics: Metrics,
        announce: Callable[[str], None],
    ) -> None:
        self._number, self._metrics, self._announce = version.number, metrics, announce
        self._column, self._adding = picture_column(features), threading.Lock()
        reference = CameraReference.at(version.folder / CAMERA_FILE)
        self._check = CameraCheck(reference) if reference else None
        self._side = reference.side if reference else SIDE
        self._show(set())

    def add(self, cells: Mapping[str, np.ndarray], is_logged: bool) -> np.ndarray | None:
        """Returns the images' measures, or None if neither the check nor the log needs them."""
        if not (self._column and (self._check or is_logged)):
            return None
        measures = measures_of(list(cells[self._column.name]), self._column, self._side)
        if check := self._check:
            with self._adding:
                before = check.current
                check.add(measures)
                if before.keys() != check.current.keys():
                    self._show(set(check.current))
                    new = [own.problem for kind, own in check.current.items() if kind not in before]
                    for problem in new if check.current else ["look as in training again."]:
                        self._announce(f"The latest images for version {self._number} {problem}")
        return measures

    def close(self) -> None:
        self._show(set())

    def _show(self, kinds: set[str]) -> None:
        for kind in KINDS if self._check else ():
            self._metrics.camera_fault.labels(str(self._number), kind).set(kind in kinds)
