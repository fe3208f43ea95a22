"""Writes a training's metrics and images, as JSON Lines and for TensorBoard."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from headrace_common import atomic
from trainer_module.training.job import LOG_FILE, read_log


class SilentLog:
    """A log that writes nothing, for every worker but the chief."""

    def scalars(self, step: int, name: str, values: dict[str, float]) -> None:
        pass

    def images(self, step: int, name: str, pictures: dict[str, Sequence[np.ndarray]]) -> None:
        pass

    def close(self) -> None:
        pass


class Log(SilentLog):
    """Writes lines of `{"step": ..., "set": ..., <values>}`, and a TensorBoard run for each set."""

    def __init__(self, folder: Path, resumed_step: int | None) -> None:
        """Drops what was logged after the checkpoint that the training resumes from."""
        self._folder = folder
        self._first_new_step = 0 if resumed_step is None else resumed_step + 1
        self._writers: dict[str, EventFileWriter] = {}
        kept = [entry for entry in read_log(folder) if entry["step"] < self._first_new_step]
        # The last step's validation follows its checkpoint, so a resumed training repeats it.
        self._kept = {(entry["step"], entry["set"]) for entry in kept}
        atomic.write_text(folder / LOG_FILE, "".join(json.dumps(entry) + "\n" for entry in kept))

    def scalars(self, step: int, name: str, values: dict[str, float]) -> None:
        if (step, name) in self._kept:
            return
        finite = {key: value if math.isfinite(value) else None for key, value in values.items()}
        with (self._folder / LOG_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, "set": name, **finite}) + "\n")
        self._write(step, name, [Summary.Value(tag=k, simple_value=v) for k, v in values.items()])

    def images(self, step: int, name: str, pictures: dict[str, Sequence[np.ndarray]]) -> None:
        for tag, stack in pictures.items():
            for index, picture in enumerate(stack):
                png = tf.io.encode_png(picture).numpy()
                height, width = picture.shape[:2]
                image = Summary.Image(height=height, width=width, encoded_image_string=png)
                self._write(step, name, [Summary.Value(tag=f"{tag}/{index}", image=image)])

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()

    def _write(self, step: int, name: str, values: list[Summary.Value]) -> None:
        if name not in self._writers:
            self._writers[name] = EventFileWriter(str(self._folder / "tensorboard" / name))
            # Tells TensorBoard to forget the events from this step on that it has seen before.
            restart = SessionLog(status=SessionLog.START)
            event = Event(wall_time=time.time(), step=self._first_new_step, session_log=restart)
            self._writers[name].add_event(event)
        event = Event(wall_time=time.time(), step=step, summary=Summary(value=values))
        self._writers[name].add_event(event)
        self._writers[name].flush()
