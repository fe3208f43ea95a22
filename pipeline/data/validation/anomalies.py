"""Checks statistics against a schema with TFDV, and sorts anomalies into faults and warnings."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

import tensorflow_data_validation as tfdv
from tensorflow_metadata.proto.v0 import anomalies_pb2, schema_pb2

from headrace_common.errors import listing
from pipeline.data.validation.schemas import type_of, typed_feature
from pipeline.data.validation.span_review import Review
from pipeline.data.validation.statistics import Statistics
from trainer_module.data.dataset import ColumnType, Dataset

_Kind = anomalies_pb2.AnomalyInfo
_FEWEST_VALUES_TO_REFUSE = 20
_TOO_OFTEN_MISSING = (
    _Kind.FEATURE_TYPE_LOW_FRACTION_PRESENT,
    _Kind.FEATURE_TYPE_LOW_NUMBER_PRESENT,
    _Kind.FEATURE_TYPE_NOT_PRESENT,
)


@dataclass
class Findings:
    """Messages by column and kind, so that a problem that every split has is reported once."""

    faults: dict[tuple[str, str], str] = field(default_factory=dict)
    warnings: dict[tuple[str, str], str] = field(default_factory=dict)


@dataclass(frozen=True)
class Expectation:
    """The schema that new data must fit, and how strictly it is applied."""

    schema: schema_pb2.Schema
    origin: str
    """What messages call the schema, as in "… that {origin} has"."""
    new_categories: float
    """The share of a column's values that may be new categories before that is a fault."""
    allows_for_chance: bool
    """Whether limits are widened for sampling noise. A curated schema's are not."""
    calendar: Collection[str] = ()
    """The columns in which new categories are to be expected."""

    @property
    def is_curated(self) -> bool:
        return not self.allows_for_chance


def check_columns(
    expected: Expectation,
    dataset: Dataset,
    present: Collection[str],
    deliberate: set[str],
    findings: Findings,
) -> schema_pb2.Schema:
    """Adds lost, new and retyped columns, and unknown classes, to `findings`.

    The `deliberate` columns were changed in the config, and are skipped. Returns the part of the
    schema that `check_values` should apply.
    """
    used = {column.name: column for column in dataset.validated_columns}
    labels = {label.name: label for label in dataset.label.each}
    applicable = schema_pb2.Schema(string_domain=expected.schema.string_domain)
    for feature in expected.schema.feature:
        name, column = feature.name, used.get(feature.name)
        if feature.deprecated or name in deliberate or (name in present and column is None):
            continue
        if column and column.dtype and column.type != type_of(feature) and expected.is_curated:
            feature = _retyped(feature, column.type)
        if column is None:
            findings.faults[name, "lost"] = (
                f'The column "{name}" is gone; {expected.origin} has it.'
            )
        elif column.type != type_of(feature):
            change = f"is now {column.type}; {expected.origin} has it as {type_of(feature)}"
            findings.faults[name, "type"] = f'The column "{name}" {change}.'
        elif column.role == "label" and (known := _domain(expected.schema, feature)):
            label = labels[name]
            if unknown := [f'"{c}"' for c in label.classes if c not in known]:
                problem = f'The label "{name}" has {label.kind} that {expected.origin} lacks'
                findings.faults[name, "classes"] = f"{problem}: {listing(unknown)}."
        elif column.is_plain:
            applicable.feature.append(_for_our_statistics(feature))
    for name in used.keys() - {feature.name for feature in expected.schema.feature} - deliberate:
        findings.warnings[name, "new"] = f'The column "{name}" is not in {expected.origin}.'
    return applicable


def check_values(
    expected: Expectation,
    schema: schema_pb2.Schema,
    statistics: Statistics,
    where: str,
    findings: Findings,
) -> anomalies_pb2.Anomalies:
    """Validates one split or span with TFDV, adds to `findings`, and returns TFDV's anomalies."""
    schema = schema_pb2.Schema.FromString(schema.SerializeToString())
    features = {feature.name: feature for feature in schema.feature}
    stated = {name: feature.presence.min_fraction for name, feature in features.items()}
    for feature in schema.feature if expected.allows_for_chance else ():
        share = feature.presence.min_fraction
        chance = 3 * math.sqrt(share * (1 - share) / statistics.rows)
        feature.presence.min_fraction = max(share - chance, 0)

    anomalies = tfdv.validate_statistics(statistics.proto, schema)
    for key, anomaly in list(anomalies.anomaly_info.items()):
        name = anomaly.path.step[0]
        if name not in features:
            del anomalies.anomaly_info[key]
            continue
        for reason in anomaly.reason:
            if reason.type in _TOO_OFTEN_MISSING or not statistics.present(name):
                missing = statistics.missing_share(name)
                if 1 - missing <= stated[name] > 0:
                    findings.faults.setdefault(
                        (name, "missing"),
                        f'The column "{name}" is missing in {missing:.0%} of '
                        f"{where}; {expected.origin} allows {1 - stated[name]:.0%}.",
                    )
            elif reason.type == _Kind.ENUM_TYPE_UNEXPECTED_STRING_VALUES:
                share, text = _new_categories(name, _domain(schema, features[name]), statistics)
                is_own_limit = features[name].distribution_constraints.HasField("min_domain_mass")
                is_calendar = name in expected.calendar
                is_few = (
                    expected.allows_for_chance
                    and statistics.present(name) < _FEWEST_VALUES_TO_REFUSE
                )
                is_fault = is_own_limit or (
                    share > expected.new_categories and not (is_calendar or is_few)
                )
                if is_fault or not is_calendar:
                    found = findings.faults if is_fault else findings.warnings
                    found.setdefault((name, "categories"), f"{text} ({share:.1%} of {where}).")
                anomaly.severity = _Kind.ERROR if is_fault else _Kind.WARNING
            else:
                message = f'The column "{name}" breaks {expected.origin} in {where}'
                findings.faults.setdefault(
                    (name, str(reason.type)), f"{message}: {reason.description}"
                )
    return anomalies


def schema_for_span(
    schema: schema_pb2.Schema, review: Review, missing_jump: float
) -> schema_pb2.Schema:
    """Returns the schema with the categories and missing rates of the span's references.

    An inferred schema describes only the train split, with all data sources mixed, so one span may
    differ from it and still be normal.
    """
    adapted = schema_pb2.Schema.FromString(schema.SerializeToString())
    for feature in adapted.feature:
        name = feature.name
        if (missing := review.usually_missing(name)) is not None:
            feature.presence.min_fraction = max(1 - missing - missing_jump, 0)
        if listed := feature.string_domain.value:
            others = (r.categories[name].counts for r in review.references if name in r.categories)
            listed.extend(sorted(set().union(*others) - set(listed)))
    return adapted


def warn_of_empty_features(dataset: Dataset, train: Statistics, findings: Findings) -> None:
    names = [c.name for c in dataset.features() if c.is_plain and not c.is_identifier]
    if empty := [f'"{name}"' for name in names if not train.present(name)]:
        subject = (
            f"The column {empty[0]} is" if len(empty) == 1 else f"The columns {listing(empty)} are"
        )
        findings.warnings["", "empty"] = (
            f"{subject} empty in the train split, so the model can learn nothing there."
        )


def _retyped(feature: schema_pb2.Feature, kind: ColumnType) -> schema_pb2.Feature:
    """Adapts a stock TFX feature to a column that is read as written, such as an INT class."""
    adapted = typed_feature(feature.name, kind)
    adapted.presence.CopyFrom(feature.presence)
    return adapted


def _for_our_statistics(feature: schema_pb2.Feature) -> schema_pb2.Feature:
    """Adapts a stock TFX feature, which may be INT or have a shape, to our scalar floats."""
    adapted = schema_pb2.Feature.FromString(feature.SerializeToString())
    adapted.ClearField("shape")
    kind = type_of(feature)
    if kind in ("datetime", "text"):
        adapted.ClearField(feature.WhichOneof("domain_info"))
    elif feature.type == schema_pb2.INT and kind != "boolean":
        adapted.type = schema_pb2.FLOAT if kind == "number" else schema_pb2.BYTES
        adapted.ClearField("int_domain")
        for bound in ("min", "max") if kind == "number" else ():
            if feature.int_domain.HasField(bound):
                setattr(adapted.float_domain, bound, getattr(feature.int_domain, bound))
    return adapted


def _domain(schema: schema_pb2.Schema, feature: schema_pb2.Feature) -> set[str]:
    shared = {domain.name: domain.value for domain in schema.string_domain}
    return set(feature.string_domain.value or shared.get(feature.domain, ()))


def _new_categories(name: str, known: set[str], statistics: Statistics) -> tuple[float, str]:
    counts = statistics.category_counts(name)
    share = 1 - sum(n for value, n in counts.items() if value in known) / statistics.present(name)
    new = listing((f'"{value}"' for value in counts if value not in known), most=3)
    return share, f'The column "{name}" has new categories: {new}'
