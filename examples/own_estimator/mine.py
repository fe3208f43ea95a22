"""An ordinary scikit-learn Pipeline. Nothing in it is written for Headrace."""

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder


def with_fare_per_mile(trips: pd.DataFrame) -> pd.DataFrame:
    return trips.assign(fare_per_mile=trips["fare"] / (trips["trip_miles"] + 0.1))


def make() -> Pipeline:
    columns = make_column_transformer(
        ("passthrough", make_column_selector(dtype_include="number")),
        (TargetEncoder(), make_column_selector(dtype_include=object)),
    )
    return make_pipeline(
        FunctionTransformer(with_fare_per_mile), columns, HistGradientBoostingClassifier()
    )
