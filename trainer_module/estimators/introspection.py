"""Asks an unfitted estimator what it is and what it takes. It need not subclass scikit-learn's."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pandas as pd


def kind_of(estimator: Any) -> str | None:
    """Returns "classifier" or "regressor", or None if the estimator does not say."""
    from sklearn.base import is_classifier, is_regressor

    with suppress(AttributeError):
        if is_classifier(estimator):
            return "classifier"
        if is_regressor(estimator):
            return "regressor"
    return None


def sklearn_config() -> dict[str, str | bool]:
    """Returns scikit-learn's global settings that change what the steps of a Pipeline are given."""
    from sklearn import get_config

    return {name: get_config()[name] for name in ("transform_output", "enable_metadata_routing")}


def set_seeds(estimator: Any, seed: int) -> None:
    """Sets each `random_state` that the user left unset, so that a run can be repeated."""
    unset = (name for name, value in parameters_of(estimator).items() if value is None)
    if seeds := {name: seed for name in unset if name.rpartition("__")[2] == "random_state"}:
        estimator.set_params(**seeds)


def weight_keyword(estimator: Any) -> str | None:
    """Returns the keyword of `fit` through which weights reach the final estimator, if any."""
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner, is_routed = weight_keyword(last), sklearn_config()["enable_metadata_routing"]
        return f"{name}__{inner}" if inner and not is_routed else inner
    parameters = inspect.signature(estimator.fit).parameters
    if "sample_weight" in parameters:
        return "sample_weight"
    passes_on = any(given.kind is given.VAR_KEYWORD for given in parameters.values())
    wrapped = (getattr(estimator, name, None) for name in ("estimator", "regressor"))
    return next((weight_keyword(w) for w in wrapped if passes_on and hasattr(w, "fit")), None)


def dtype_of_categories(estimator: Any) -> str | None:
    """Returns "object" or "category" if a column selector names only one of the two dtypes."""
    both = pd.DataFrame({"object": pd.Series([], dtype=object), "category": pd.Categorical([])})
    given = (dtypes for s in _selectors(estimator) for dtypes in (s.dtype_include, s.dtype_exclude))
    with suppress(TypeError, ValueError):  # `fit` reports a dtype that pandas does not know.
        named = [list(both.select_dtypes(dtypes)) for dtypes in given if dtypes is not None]
        return next((name for name in ("category", "object") if [name] in named), None)
    return None


def _selectors(estimator: Any) -> Iterator[Any]:
    from sklearn.compose import make_column_selector

    for name, value in parameters_of(estimator).items():
        if name.rpartition("__")[2] == "transformers":
            yield from (step[-1] for step in value if isinstance(step[-1], make_column_selector))


def parameters_of(estimator: Any) -> dict[str, Any]:
    # A transformer that stores its arguments under other names can be fitted, but not asked.
    with suppress(AttributeError, RuntimeError):
        return estimator.get_params(deep=True)
    return {}
