"""Turns a TFMA EvalConfig into slices and thresholds, and refuses what the gate cannot check."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from headrace_common.errors import SettingError, SettingErrors, suggestion
from pipeline.evaluation.gate.slices import SliceKey
from pipeline.evaluation.gate.tfma_metrics import KINDS, Measure, kind_named
from pipeline.workspace.config.gate import Gate
from trainer_module.task_settings import TaskSettings
from trainer_module.tasks.tfx.eval_config import KEY, eval_config_of, messages, model_spec

_HARMLESS_OPTIONS = {"name", "dtype", "from_logits", "num_thresholds", "summation_method", "axis"}
_KERAS_TOP_K = 5


@dataclass(frozen=True)
class SliceSpec:
    """A `SlicingSpec`: every value of `keys`, among the rows that have the given `values`."""

    keys: tuple[str, ...] = ()
    values: tuple[tuple[str, str], ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.keys, *(column for column, _ in self.values))

    def covers(self, key: SliceKey) -> bool:
        found = dict(key)
        return set(found) == set(self.columns) and all(_same(found[c], v) for c, v in self.values)


@dataclass(frozen=True)
class Threshold:
    """One bound on a metric, or on its change from the live model's."""

    measure: Measure
    of: Literal["value", "change", "relative change"]
    bound: float
    is_lower: bool
    slices: tuple[SliceSpec, ...]
    is_per_slice: bool = False
    """Whether the threshold itself names its slices."""


@dataclass(frozen=True)
class Thresholds:
    """What an EvalConfig asks of the gate. It is empty for a task that has none."""

    each: tuple[Threshold, ...] = ()
    slices: tuple[tuple[str, ...], ...] = ()
    weight: str | None = None

    @classmethod
    def of(cls, task: TaskSettings) -> Self:
        """Reads the task's EvalConfig. Raises `SettingError` or `SettingErrors` if it is unfit."""
        return cls.read(eval_config_of(task)) if getattr(task, "eval_config", None) else cls()

    @classmethod
    def read(cls, eval_config: Any) -> Self:
        specs = _slice_specs(eval_config.slicing_specs) or (SliceSpec(),)
        each, problems = list[Threshold](), []
        for metrics_spec in eval_config.metrics_specs:
            for name, config, threshold, own_specs in _stated_in(metrics_spec):
                try:
                    slices = _slice_specs(own_specs) or specs
                    for measure in _measures(name, config, metrics_spec):
                        each += (
                            Threshold(measure, *bound, slices, bool(own_specs))
                            for bound in _bounds(threshold)
                        )
                except ValueError as error:
                    problems.append(_refusal(name, str(error)))
        if problems:
            raise SettingErrors(problems)
        used = (*specs, *(spec for threshold in each for spec in threshold.slices))
        columns = {frozenset(spec.columns): spec.columns for spec in used if spec.columns}
        weight = model_spec(eval_config).example_weight_key or None
        return cls(tuple(each), tuple(columns.values()), weight)

    @property
    def is_stated(self) -> bool:
        return bool(self.each or self.slices)

    def added_to(self, gate: Gate) -> Gate:
        """Returns the gate with the EvalConfig's slices after its own."""
        return gate.model_copy(update={"slices": (*dict.fromkeys([*gate.slices, *self.slices]),)})

    def problems(self, classes: Sequence[str]) -> Iterator[SettingError]:
        """Yields an error for each threshold that does not fit a label with these classes."""
        for measure in dict.fromkeys(threshold.measure for threshold in self.each):
            if problem := measure.problem_with(classes):
                yield _refusal(measure.name, f"it {problem}")


NO_THRESHOLDS = Thresholds()


def sliced_column(feature_key: str) -> str:
    """An Evaluator that gets transformed examples slices by `shop_xf`. The gate takes `shop`."""
    return feature_key.removesuffix("_xf")


def _refusal(name: str, cause: str) -> SettingError:
    return SettingError(KEY, f"the threshold on {name} cannot be checked: {cause.rstrip('.')}.")


def _same(ours: str, theirs: str) -> bool:
    """Returns whether two texts are one value, as 1 and 1.0 are, or true and True."""
    try:
        return ours == theirs or math.isclose(float(ours), float(theirs), rel_tol=1e-12)
    except ValueError:
        return (ours, theirs.lower()) in (("true", "true"), ("false", "false"))


def _slice_specs(specs: Sequence[Any]) -> tuple[SliceSpec, ...]:
    if any(spec.slice_keys_sql for spec in specs):
        raise SettingError(KEY, "slice_keys_sql is not supported. Use gate.slices instead.")
    return tuple(
        SliceSpec(
            tuple(map(sliced_column, spec.feature_keys)), tuple(sorted(spec.feature_values.items()))
        )
        for spec in specs
    )


def _stated_in(spec: Any) -> Iterator[tuple[str, Any, Any, Sequence[Any]]]:
    """Yields each threshold, after its metric's name and config, and before its own slices."""
    for config in spec.metrics:
        name = config.class_name
        if config.HasField("threshold"):
            yield name, config, config.threshold, ()
        for own in config.per_slice_thresholds:
            yield name, config, own.threshold, own.slicing_specs
        if config.cross_slice_thresholds:
            raise _refusal(name, "cross_slice_thresholds are not supported")
    for name in sorted(spec.cross_slice_thresholds):
        raise _refusal(name, "cross_slice_thresholds are not supported")
    for name in sorted(spec.thresholds):
        yield name, _config_named(name, spec), spec.thresholds[name], ()
    for name in sorted(spec.per_slice_thresholds):
        for own in spec.per_slice_thresholds[name].thresholds:
            yield name, _config_named(name, spec), own.threshold, own.slicing_specs


def _config_named(name: str, spec: Any) -> Any:
    """Returns the metric that a key of `thresholds` means: one of the spec's, or the model's."""
    for config in spec.metrics:
        own = _options(config).get("name") or config.class_name
        if own.lower().replace("_", "") == name.lower().replace("_", ""):
            return config
    return messages()["MetricConfig"](class_name=name)


def _options(config: Any) -> dict[str, Any]:
    text = config.config.strip()
    try:
        options = json.loads(text if text.startswith("{") else f"{{{text}}}")
    except ValueError:
        raise SettingError(KEY, f"the config of {config.class_name} is not JSON.") from None
    return {key: value for key, value in options.items() if value is not None}


def _measures(name: str, config: Any, spec: Any) -> Iterator[Measure]:
    """Yields the metric once for each class that the spec binarizes. Raises `ValueError`."""
    if config.module and not config.module.startswith(("tensorflow", "keras", "tf_keras", "tfma")):
        raise ValueError(f"it is your own metric, from {config.module}")
    if not (kind := kind_named(config.class_name)):
        raise ValueError(f"Headrace has no such metric. {suggestion(config.class_name, KINDS)}")
    unsupported = {
        "aggregate": spec.HasField("aggregate"),
        "query_key": spec.query_key,
        "several output_names": spec.output_names[1:],
        "example_weights.unweighted": spec.example_weights.unweighted,
        "k_list or top_k_list": spec.binarize.k_list.values or spec.binarize.top_k_list.values,
    }
    if used := next((setting for setting, value in unsupported.items() if value), None):
        raise ValueError(f"its MetricsSpec has {used}")
    options = {k: v for k, v in _options(config).items() if k not in _HARMLESS_OPTIONS}
    measure = Measure(name, kind)
    if str(options.pop("curve", "ROC")).upper() == "PR":
        measure = replace(measure, name=f"{name} (PR)", kind="auc_precision_recall")
    if (cuts := options.pop("thresholds", options.pop("threshold", None))) is not None:
        cut, *others = cuts if isinstance(cuts, list) and cuts else [cuts]
        if others or not isinstance(cut, int | float):
            raise ValueError("it needs exactly one number in its option thresholds")
        measure = replace(measure, name=f"{measure.name} at {cut:g}", cut=cut)
    if kind == "top_k_categorical_accuracy":
        k = int(options.pop("k", _KERAS_TOP_K))
        measure = replace(measure, name=f"{name} (k={k})", top_k=k)
    ids = list(spec.binarize.class_ids.values) or [options.pop("class_id", None)]
    if others := [option for option, value in options.items() if value]:
        raise ValueError(f"its option {others[0]} is not supported")
    for class_id in ids:
        suffix = "" if class_id is None else f" of class {class_id}"
        yield replace(measure, name=measure.name + suffix, class_id=class_id)


def _bounds(threshold: Any) -> Iterator[tuple[Any, float, bool]]:
    """Yields what each bound is on, its value, and whether it is a lower one."""
    value, change = threshold.value_threshold, threshold.change_threshold
    for field in filter(value.HasField, ("lower_bound", "upper_bound")):
        yield "value", getattr(value, field).value, field == "lower_bound"
    for field in filter(change.HasField, ("absolute", "relative")):
        if not change.direction:
            raise ValueError("its change_threshold has no direction")
        of = "change" if field == "absolute" else "relative change"
        yield of, getattr(change, field).value, change.direction == messages()["HIGHER_IS_BETTER"]
