"""Turns a Beam pipeline into plain tasks, which Dask schedules or this process calls in turn.

Beam's own `DaskRunner` computes only a pipeline's last branch, has no `ParDo` with several outputs,
and brings all rows of a key together before it combines them. tf.Transform needs the first two, and
large data the third. The translation passes on plain values, so a pipeline that uses windows,
timestamps or state, as a user's analyzer may, is left to Beam's `FnApiRunner`.

This module alone uses Beam's `DoFnRunner`, `DoFnSignature` and `SideInputMap`, which every runner
is built on and which are not public. A test holds its results to those of the `FnApiRunner`.
"""

import operator
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.internal import pickler
from apache_beam.pipeline import AppliedPTransform
from apache_beam.runners.common import DoFnRunner, DoFnSignature, Receiver
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import PipelineResult, PipelineRunner, PipelineState
from apache_beam.transforms.combiners import ToListCombineFn, curry_combine_fn
from apache_beam.transforms.sideinputs import SideInputMap
from apache_beam.transforms.window import GlobalWindows

from pipeline.workspace.config.deployment import Beam

_MERGED_AT_ONCE = 8
_TRANSLATED_WHOLE = (beam.Create, beam.Impulse, beam.io.Read, beam.Flatten, beam.Reshuffle)
_RUNNER_PARAMETERS = (
    beam.DoFn.TimestampParam,
    beam.DoFn.PaneInfoParam,
    beam.DoFn.WindowedValueParam,
    beam.DoFn.BundleFinalizerParam,
)

Packed = bytes
"""A pickled list of elements. Pickling keeps a task's input unchanged, in case it runs again."""
Result = Any
"""What a task returned, or Dask's future of that."""


class DaskRunner(PipelineRunner):
    """Runs a pipeline's tasks on a Dask cluster."""

    def __init__(self, settings: Beam) -> None:
        self._settings = settings

    def run_pipeline(self, pipeline: beam.Pipeline, options: Any) -> PipelineResult:
        from pipeline.workspace.dask_clusters import dask_client, result_of

        if not _is_translatable(pipeline.transforms_stack[0]):
            return FnApiRunner().run_pipeline(pipeline, options)
        with dask_client(self._settings) as client:
            for future in _Graph(partial(client.submit, pure=False)).run(pipeline):
                result_of(future)
        return PipelineResult(PipelineState.DONE)


class InlineRunner(PipelineRunner):
    """Runs the tasks in turn in this process. For one batch, that beats Beam's own planning."""

    def run_pipeline(self, pipeline: beam.Pipeline, options: Any) -> PipelineResult:
        if not _is_translatable(pipeline.transforms_stack[0]):
            return FnApiRunner().run_pipeline(pipeline, options)
        _Graph(operator.call).run(pipeline)
        return PipelineResult(PipelineState.DONE)


def _is_translatable(node: AppliedPTransform) -> bool:
    """Returns whether `_Graph` gives Beam's results for this transform and all of its parts."""
    kind = node.transform
    collections = (made for made in node.outputs.values() if isinstance(made, beam.PCollection))
    if not all(collection.windowing.is_default() for collection in collections):
        return False
    if isinstance(kind, _TRANSLATED_WHOLE):
        return True
    if isinstance(kind, beam.ParDo) and not node.parts:
        return isinstance(kind, beam.WindowInto) or _takes_plain_values(kind.fn)
    return all(map(_is_translatable, node.parts))


def _takes_plain_values(function: beam.DoFn) -> bool:
    signature = DoFnSignature(function)
    asks_for = signature.process_method.defaults
    return not (
        signature.is_stateful_dofn()
        or signature.is_splittable_dofn()
        or any(default is parameter for default in asks_for for parameter in _RUNNER_PARAMETERS)
        or type(function).process_batch is not beam.DoFn.process_batch
    )


class _Step(NamedTuple):
    """One output of a `ParDo`."""

    pickled: Result
    tag: str | None
    side_inputs: list[list[Result]]


class _Partition(NamedTuple):
    """A share of a collection: its starting elements, and the steps still to apply to them.

    The steps run in the task that uses their results, so rows stay on one worker.
    """

    start: Result
    steps: tuple[_Step, ...] = ()


class _Graph:
    """Walks a pipeline's transforms, and hands the tasks for each to `submit`."""

    def __init__(self, submit: Callable[..., Result]) -> None:
        self._submit = submit
        self._partitions: dict[beam.PCollection, list[_Partition]] = {}
        self._used: set[beam.PCollection] = set()

    def run(self, pipeline: beam.Pipeline) -> list[Result]:
        """Returns the tasks whose results nothing reads, such as those that write files."""
        self._add(pipeline.transforms_stack[0])
        unread = [own for name, own in self._partitions.items() if name not in self._used]
        return [self._submit(_run_to_the_end, *_plain(part)) for own in unread for part in own]

    def _add(self, node: AppliedPTransform) -> None:
        kind = node.transform
        if isinstance(kind, beam.Create):
            made = [_Partition(pickle.dumps([value])) for value in kind.values]
        elif isinstance(kind, beam.Impulse):
            made = [_Partition(pickle.dumps([b""]))]
        elif isinstance(kind, beam.io.Read):
            made = [_Partition(self._submit(_read, pickler.dumps(kind.source)))]
        elif isinstance(kind, beam.Flatten | beam.Reshuffle):
            made = self._inputs_of(node)
        elif isinstance(kind, beam.GroupByKey):
            made = self._combined(node, ToListCombineFn())
        elif isinstance(kind, beam.CombinePerKey) and not kind.side_inputs:
            made = self._combined(node, curry_combine_fn(kind.fn, kind.args, kind.kwargs))
        elif isinstance(kind, beam.ParDo) and not node.parts:
            return self._add_par_do(node)
        else:
            for part in node.parts:
                self._add(part)
            return None
        self._partitions.update(dict.fromkeys(node.outputs.values(), made))
        return None

    def _add_par_do(self, node: AppliedPTransform) -> None:
        kind, partitions = node.transform, self._inputs_of(node)
        views = [(type(side), side._view_options()) for side in node.side_inputs]  # noqa: SLF001
        pickled = self._submit(bytes, pickler.dumps((kind.fn, kind.args, kind.kwargs, views)))
        side_inputs = [self._computed(side.pvalue) for side in node.side_inputs]
        for tag, output in node.outputs.items():
            step = _Step(pickled, tag, side_inputs)
            self._partitions[output] = [_Partition(p.start, (*p.steps, step)) for p in partitions]
            if len(partitions) == 1:  # Such steps write files, and each reader must see the same.
                self._compute(output)

    def _combined(self, node: AppliedPTransform, combiner: beam.CombineFn) -> list[_Partition]:
        pickled = self._submit(bytes, pickler.dumps(combiner))
        totals = [self._submit(_combine, pickled, *_plain(p)) for p in self._inputs_of(node)]
        while len(totals) > _MERGED_AT_ONCE:
            starts = range(0, len(totals), _MERGED_AT_ONCE)
            totals = [
                self._submit(_merge, pickled, totals[i : i + _MERGED_AT_ONCE]) for i in starts
            ]
        return [_Partition(self._submit(_merge, pickled, totals, True))]

    def _inputs_of(self, node: AppliedPTransform) -> list[_Partition]:
        inputs = [given for given in node.inputs if isinstance(given, beam.PCollection)]
        self._used.update(inputs)
        return [partition for given in inputs for partition in self._partitions[given]]

    def _computed(self, collection: beam.PCollection) -> list[Any]:
        self._used.add(collection)
        self._compute(collection)
        return [partition.start for partition in self._partitions[collection]]

    def _compute(self, collection: beam.PCollection) -> None:
        self._partitions[collection] = [
            _Partition(self._submit(_run, *_plain(partition))) if partition.steps else partition
            for partition in self._partitions[collection]
        ]


def _plain(partition: _Partition) -> tuple[Any, list[list[Any]]]:
    return partition.start, list(map(list, partition.steps))


class _Collector(Receiver):
    def __init__(self) -> None:
        self.values: list[Any] = []

    def receive(self, windowed: Any) -> None:
        self.values.append(windowed.value)


def _elements(start: Packed, steps: Sequence[Sequence[Any]]) -> list[Any]:
    values = pickle.loads(start)
    for pickled, tag, side_inputs in steps:
        function, args, kwargs, views = pickler.loads(pickled)
        sides = [
            SideInputMap(*view, list(_windowed(parts)))
            for view, parts in zip(views, side_inputs, strict=True)
        ]
        outputs = defaultdict[str | None, _Collector](_Collector)
        runner = DoFnRunner(function, args, kwargs, sides, beam.Windowing(GlobalWindows()), outputs)
        runner.setup()
        runner.start()
        for value in values:
            runner.process(GlobalWindows.windowed_value(value))
        runner.finish()
        runner.teardown()
        values = outputs[tag].values
    return values


def _windowed(parts: Sequence[Packed]) -> Iterator[Any]:
    return (GlobalWindows.windowed_value(value) for part in parts for value in pickle.loads(part))


def _read(packed_source: bytes) -> Packed:
    source = pickler.loads(packed_source)
    return pickle.dumps(list(source.read(source.get_range_tracker(None, None))))


def _run(start: Packed, steps: Sequence[Sequence[Any]]) -> Packed:
    return pickle.dumps(_elements(start, steps))


def _run_to_the_end(start: Packed, steps: Sequence[Sequence[Any]]) -> None:
    _elements(start, steps)


def _combine(pickled: bytes, start: Packed, steps: Sequence[Sequence[Any]]) -> Packed:
    combiner, totals = pickler.loads(pickled), dict[bytes, tuple[Any, Any]]()
    encode = beam.coders.FastPrimitivesCoder().encode  # A key need not be hashable.
    combiner.setup()
    for key, value in _elements(start, steps):
        name = encode(key)
        total = totals[name][1] if name in totals else combiner.create_accumulator()
        totals[name] = key, combiner.add_input(total, value)
    compacted = {name: (key, combiner.compact(total)) for name, (key, total) in totals.items()}
    combiner.teardown()
    return pickle.dumps(compacted)


def _merge(pickled: bytes, parts: Sequence[Packed], is_last: bool = False) -> Packed:
    combiner, keys, totals = pickler.loads(pickled), {}, defaultdict(list)
    combiner.setup()
    for part in parts:
        for name, (keys[name], total) in pickle.loads(part).items():
            totals[name].append(total)
    finish = combiner.extract_output if is_last else combiner.compact
    merged = {n: (keys[n], finish(combiner.merge_accumulators(own))) for n, own in totals.items()}
    combiner.teardown()
    return pickle.dumps(list(merged.values()) if is_last else merged)
