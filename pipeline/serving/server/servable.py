"""One loaded version, which answers pieces of many requests with one call of its model."""

import itertools
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError
from tensorflow.core.example.example_pb2 import Example
from tensorflow.core.example.feature_pb2 import Feature

from pipeline.data.kinds import source_type
from pipeline.data.media.geotiffs import GeoTiffs
from pipeline.data.validation.schemas import read_schema
from pipeline.data.validation.statistics import Statistics
from pipeline.registry.known_categories import KnownCategories
from pipeline.registry.versions import SCHEMA_FILE, STATISTICS_FILE, Version
from pipeline.serving.image_log import inputs_to_log, outputs_to_log
from pipeline.serving.log_files import rows_to_log
from pipeline.serving.screen import Screen
from pipeline.serving.server.camera import CameraWatch
from pipeline.serving.server.log import PredictionLog
from pipeline.serving.server.metrics import Metrics
from pipeline.serving.server.own_requests import is_for, pixels_by_row, tensors_of
from pipeline.serving.server.protocol import as_bytes
from pipeline.serving.server.requests import (
    OWN,
    SIGNATURES,
    BadRequestError,
    Columns,
    Request,
    checked_signature,
)
from pipeline.serving.server.rows import (
    ARRAY_BYTES,
    Converter,
    as_texts,
    bytes_in,
    from_canonical,
    pixels_in,
    plain_values,
)
from pipeline.serving.server.screening import RequestScreen
from pipeline.workspace.records.layout import ColumnLayout, Layout
from pipeline.workspace.records.prediction_log import Logged
from pipeline.workspace.storage.leases import in_use
from trainer_module.export.runtime import OwnSignature, RefusedInputError
from trainer_module.export.served import ServedModel
from trainer_module.metrics.base import Outputs, count_rows

_VALUES_A_PIECE = 50_000

Features = Mapping[str, Feature]


class Piece(NamedTuple):
    """A range of a request's rows."""

    request: Request
    start: int
    stop: int


class Scored(NamedTuple):
    """Some scored rows, as they wait for the log."""

    inputs: Mapping[str, Any]
    given: Columns
    """The fields that are logged as they were given."""
    outputs: Outputs
    rows: int
    size: int
    """The memory that they hold."""

    def between(self, start: int, stop: int) -> "Scored":
        if stop - start == self.rows:
            return self
        return self._with(lambda values: values[start:stop], stop - start)

    def at(self, places: np.ndarray) -> "Scored":
        def taken(values: Any) -> Any:
            if isinstance(values, list):
                return [values[place] for place in places]
            return values.take(places) if isinstance(values, pa.Array) else values[places]

        return self._with(taken, len(places))

    def _with(self, take: Callable[[Any], Any], rows: int) -> "Scored":
        parts = self.inputs, self.given, self.outputs
        inputs, given, outputs = ({n: take(own) for n, own in part.items()} for part in parts)
        overhead = ARRAY_BYTES * sum(map(len, parts))
        return Scored(inputs, given, outputs, rows, overhead + self.size * rows // self.rows)


@dataclass(frozen=True)
class Observers:
    """The metrics and the log that record each call, and the fields that the log keeps."""

    metrics: Metrics
    log: PredictionLog | None = None
    id_fields: Sequence[str] = ()
    logged_fields: Callable[[Layout], Sequence[str]] = lambda _: ()
    kept_images: float = 0
    """The share of the images of which the log keeps a thumbnail."""
    announce: Callable[[str], None] = lambda _: None


class Servable:
    """Converts and screens requests, calls the version's model, and records the call."""

    def __init__(self, version: Version, observers: Observers, accept_data: bool = False) -> None:
        self.number, self.identity, self._observers = version.number, version.identity, observers
        self._lease = ExitStack()
        self._lease.enter_context(in_use(version.whole().folder))
        if version.layout is None or not version.is_intact:
            raise ValueError("it was not written by Headrace, or is damaged")
        known, self._model = KnownCategories.of(version), ServedModel(version.folder)
        self._converter = Converter(version.layout, known, self._model.features)
        self.columns = self._converter.columns
        self._reads_scenes = version.layout.format == GeoTiffs.name
        self.inputs = [column.name for column in self.columns]
        self.categories = {
            c.name: known.values.get(c.name, [])
            for c in self.columns
            if c.type == "category" and not c.is_identifier
        }
        self._known, self._screen = known, None
        self._seen = {name: {"", *values} for name, values in self.categories.items()}
        self.takes_tables = source_type(version.layout.needs.kind).has_plain_columns
        if self.takes_tables and not accept_data:
            train = Statistics.read(version.folder / STATISTICS_FILE)
            layout = version.layout.for_model(self._model.description.dataset)
            screen = Screen(layout, train, read_schema(version.folder / SCHEMA_FILE))
            self._screen = RequestScreen(screen, self.inputs)
        self._camera = None
        if not self.takes_tables:
            self._camera = CameraWatch(version, self.columns, observers.metrics, observers.announce)
            self._lease.callback(self._camera.close)
        self._logged_fields = observers.logged_fields(version.layout)
        sliced = [name for name in self._logged_fields if name not in self.inputs]
        self._extra = [*observers.id_fields, *sliced] if observers.log else []
        """The fields that are logged as they were given."""
        self._fields = list(dict.fromkeys([*self.inputs, *self._extra]))
        self._expected = self.known_fields = {*version.layout.by_name, *self._fields, "examples"}
        self.signatures = self._model.runtime.signatures()
        self._own = self._model.runtime.own_signature()
        self.sample = self._model.runtime.warm_up()
        """The outputs for one row, which show their names, types and shapes."""
        self.label = self._model.description.dataset.label
        self.classes = self.label.classes if "probabilities" in self.sample else []
        self.values_a_row = sum(values.size for values in self.sample.values())
        self.piece_rows = max(
            min(self._model.description.batch_size, _VALUES_A_PIECE // self.values_a_row), 1
        )

    def close(self) -> None:
        self._lease.close()

    def expect(self, fields: Collection[str]) -> None:
        """Sets the fields of the other model in a trial, which are no misspellings."""
        self._expected = {*self.known_fields, *fields}

    def log(self, scored: Scored, log: PredictionLog | None = None) -> None:
        """Queues rows for the given log, or else for the ordinary one."""
        if log := log or self._observers.log:
            log.add(self.number, scored.rows, self._for_the_log, scored, scored.size)

    @property
    def takes_images(self) -> bool:
        return any(column.type == "image" for column in self.columns)

    @property
    def file_column(self) -> ColumnLayout | None:
        """The model's only input, if one image file can fill it."""
        first, *others = self.columns
        is_tile = first.type == "array" and first.name == "bands" and not self._reads_scenes
        return first if (first.type == "image" or is_tile) and not others else None

    def route(self, named: Any, first_row: Any) -> tuple[str, Sequence[str]]:
        """Returns the signature that a request is for, and that signature's inputs."""
        if (signature := checked_signature(named)) != SIGNATURES[0]:
            return signature, ["examples"]
        if self._own and is_for(self._own, first_row, self.columns, bool(named)):
            return OWN, list(self._own.inputs)
        return signature, self.inputs

    def outputs_of(self, signature: str) -> Sequence[str]:
        return self._own.outputs if self._own and signature == OWN else list(self.sample)

    def pixels(self, request: Request) -> list[int]:
        """Returns the number of pixels in each row's images."""
        if self._own and request.signature == OWN:
            return pixels_by_row(self._own, request)
        names = [column.name for column in self.columns if column.type == "image"]
        if request.signature != "examples":
            given, _ = request.piece(0, request.count, self.inputs, names)
            images = [[as_bytes(given[n][row], n) for n in names] for row in range(request.count)]
            return [sum(map(pixels_in, own)) for own in images]
        parsed = _features_of(self._examples(Piece(request, 0, request.count)), 0)
        cells = ([value for n in names for value in own[n].bytes_list.value] for own in parsed)
        return [sum(map(pixels_in, own)) for own in cells]

    def answer(self, pieces: Sequence[Piece]) -> list[Outputs | BadRequestError]:
        """Returns the outputs or the refusal for each piece. All must use one signature.

        If the batch is refused, its halves are tried separately, so a bad piece fails alone.
        """
        try:
            outputs = self._together(pieces)
        except (BadRequestError, RefusedInputError) as error:
            if half := len(pieces) // 2:
                return self.answer(pieces[:half]) + self.answer(pieces[half:])
            if isinstance(error, BadRequestError):
                return [error]
            refusal = BadRequestError(str(error))
            refusal.__cause__ = error
            return [refusal]
        ends = itertools.accumulate((piece.stop - piece.start for piece in pieces), initial=0)
        return [
            {n: values[a:b] for n, values in outputs.items()} for a, b in itertools.pairwise(ends)
        ]

    def _together(self, pieces: Sequence[Piece]) -> Outputs:
        if self._own and pieces[0].request.signature == OWN:
            return self._as_it_came(self._own, *pieces)
        if pieces[0].request.signature == "examples":
            examples = self._examples(*pieces)
            # TensorFlow's own parser takes some other bytes for an example without features.
            parsed = list(_features_of(examples, pieces[0].start))
            if self._screen:
                self._screen_examples(self._screen, parsed, pieces[0].start)
            return self._model.runtime.run_examples(examples)
        given: Columns = {name: [] for name in self._fields}
        unknown, started = [], time.perf_counter()
        for request, start, stop in pieces:
            own, names = request.piece(start, stop, self.inputs, self._fields)
            unknown += [] if start else [names - self._expected]
            if self._screen and not names <= self._expected:
                self._screen.require_right_names(request, start, stop, names - self._expected)
            for name, values in own.items():
                given[name] += values
        cells = self._converter.converted(given, pieces[0].start)
        if self._screen:
            self._screen_values(self._screen, pieces, cells)
        outputs = self._model.predict_canonical(cells)
        seconds = time.perf_counter() - started
        if scored := self._observe(given, cells, outputs, unknown):
            self._pass_on(pieces, outputs, scored, seconds)
        return outputs

    def _as_it_came(self, own: OwnSignature, piece: Piece) -> Outputs:
        """Answers an existing client as TF Serving would, so no screen refuses what worked."""
        tensors, started = tensors_of(own, *piece), time.perf_counter()
        answer, outputs = own.call(tensors)
        seconds = time.perf_counter() - started
        if outputs and self._observers.log:
            found, absent = own.columns_in(tensors), [None] * (piece.stop - piece.start)
            given = {name: found.get(name, absent) for name in self._fields}
            with suppress(BadRequestError):  # What is no plain row is answered, but not logged.
                if scored := self._observe(given, self._converter.converted(given, 0), outputs, []):
                    on_scored, rows = piece.request.on_scored, scored.rows
                    plain = Request(SIGNATURES[0], rows, columns={**found}, on_scored=on_scored)
                    self._pass_on([Piece(plain, 0, rows)], outputs, scored, seconds)
        return answer

    def _pass_on(
        self, pieces: Sequence[Piece], outputs: Outputs, scored: Scored, seconds: float
    ) -> None:
        """Logs the rows, except those of a trial, which the candidate may yet answer."""
        if not any(piece.request.on_scored for piece in pieces):
            self.log(scored)
            return
        stop = 0
        for piece in pieces:
            start, stop = stop, stop + piece.stop - piece.start
            if on_scored := piece.request.on_scored:
                own = {name: values[start:stop] for name, values in outputs.items()}
                on_scored(piece, own, scored.between(start, stop), seconds)
            else:
                self.log(scored.between(start, stop))

    def _screen_values(
        self, screen: RequestScreen, pieces: Sequence[Piece], cells: Outputs
    ) -> None:
        def whole(request: Request) -> np.ndarray:
            given, _ = request.piece(0, request.count, self.inputs, self.inputs)
            return screen.matrix(self._converter.converted(given, 0))

        matrix, end = screen.matrix(cells), 0
        for request, start, stop in pieces:
            own = matrix[end : (end := end + stop - start)]
            screen.require_sound(
                own, start, partial(whole, request) if len(own) < request.count else None
            )

    def _screen_examples(self, screen: RequestScreen, parsed: list[Features], start: int) -> None:
        """Screens `tf.Example` records. The model parses them itself, so none is restored."""
        rows = [{name: _value_of(own[name]) for name in own} for own in parsed]
        unknown = set().union(*rows) - self._expected
        screen.require_right_names(Request("examples", len(rows), rows), 0, len(rows), unknown)
        cells = {name: np.array([row.get(name, np.nan) for row in rows]) for name in self.inputs}
        screen.require_sound(screen.matrix(cells), start, None)

    def _examples(self, piece: Piece) -> list[bytes]:
        given, _ = piece.request.piece(piece.start, piece.stop, ["examples"], ["examples"])
        return [as_bytes(value, "examples") for value in given["examples"]]

    def _observe(
        self, given: Columns, cells: Outputs, outputs: Outputs, unknown: list[set[str]]
    ) -> Scored | None:
        """Updates the metrics, and returns the rows for the log if there is one."""
        metrics, log = self._observers.metrics, self._observers.log
        metrics.batch_rows.observe(count := count_rows(outputs))
        for names in filter(None, unknown):
            metrics.count_unknown(names)
        for name, seen in self._seen.items():
            others = () if seen.issuperset(cells[name]) else cells[name]
            if unseen := [
                value for value in others if value and not self._known.knows(name, value)
            ]:
                metrics.unseen.labels(name).inc(len(unseen))
        measures = self._camera.add(cells, bool(log)) if self._camera else None
        if not log:
            return None
        logged: Mapping[str, Any] = cells
        if self._camera:
            media = {name: list(own) for name, own in cells.items()}
            logged = inputs_to_log(media, self.columns, measures, self._observers.kept_images)
            outputs = outputs_to_log(outputs, self.label)
        extra = {name: plain_values(given[name]) for name in self._extra}
        size = sum(bytes_in(own) for part in (logged, extra, outputs) for own in part.values())
        return Scored(logged, extra, outputs, count, size)

    def _for_the_log(self, calls: Sequence[Scored]) -> Logged:
        all_cells, extras, all_outputs, _, _ = zip(*calls, strict=True)
        join = pa.concat_arrays if self._camera else np.concatenate
        cells = {name: join([own[name] for own in all_cells]) for name in all_cells[0]}
        outputs = {n: np.concatenate([own[n] for own in all_outputs]) for n in all_outputs[0]}
        texts = {n: as_texts([value for own in extras for value in own[n]]) for n in extras[0]}
        if not self._camera:
            cells = {c.name: from_canonical(cells[c.name], c) for c in self.columns}
        return rows_to_log(cells, texts, outputs, self._observers.id_fields, self._logged_fields)


def _features_of(examples: Sequence[bytes], first_row: int) -> Iterator[Features]:
    for row, example in enumerate(examples, first_row):
        try:
            yield Example.FromString(example).features.feature
        except DecodeError:
            raise BadRequestError(f"Row {row}: Could not parse a tf.Example.") from None


def _value_of(feature: Feature) -> float:
    """Returns the feature as `Screen` takes it: its number, 0 for a word, or NaN if missing."""
    if numbers := feature.float_list.value or feature.int64_list.value:
        return float(sum(numbers))
    return 0.0 if any(feature.bytes_list.value) else np.nan
