"""Infers a TFDV schema from the statistics of the train split."""

import tensorflow_data_validation as tfdv
from tensorflow_metadata.proto.v0 import schema_pb2

from pipeline.data.validation.schemas import typed_feature
from pipeline.data.validation.statistics import Statistics
from trainer_module.data.dataset import Dataset

_MOST_LISTED_CATEGORIES = 200


def infer_schema(
    statistics: Statistics, dataset: Dataset, missing_jump: float
) -> schema_pb2.Schema:
    inferred = tfdv.infer_schema(statistics.proto, max_string_domain_size=_MOST_LISTED_CATEGORIES)
    domains = {domain.name: domain.value for domain in inferred.string_domain}
    listed = {feature.name: domains.get(feature.domain) for feature in inferred.feature}
    classes = {label.name: label.classes for label in dataset.label.each}
    schema = schema_pb2.Schema()
    for column in dataset.validated_columns:
        feature = typed_feature(column.name, column.type)
        if column.is_plain:
            present = 1 - statistics.missing_share(column.name)
            feature.presence.min_fraction = round(max(present - missing_jump, 0), 3)
        values = listed.get(column.name)
        if column.role == "label":
            if classes.get(column.name):
                feature.string_domain.value.extend(classes[column.name])
        # A list from few rows is far from complete, and would call ordinary values new.
        elif (
            column.type == "category"
            and values
            and len(values) <= statistics.present(column.name) / 10
        ):
            feature.string_domain.value.extend(values)
        schema.feature.append(feature)
    return schema
