"""Draws a new label for each copy of a taxi trip, so that trees cannot win by memorising it."""

import lightgbm
import numpy as np
import pandas as pd
from scipy import special

_WAVES = 40
_IN_WAVES = ("trip_miles", "fare", "trip_seconds", "trip_start_hour", "pickup_latitude")


def with_new_labels(
    copies: pd.DataFrame, trips: pd.DataFrame, random: np.random.Generator, is_rich: bool
) -> pd.DataFrame:
    """Draws `big_tipper` by the chances that a small model of the real trips gives.

    A rich signal adds many waves over three columns each, which take millions of rows to learn.
    """
    columns = trips.drop(columns=["big_tipper", "tips"])
    features = columns.apply(lambda own: pd.factorize(own, sort=True)[0]).to_numpy()
    settings = {"objective": "binary", "num_leaves": 15, "verbosity": -1, "deterministic": True}
    real = lightgbm.Dataset(features, trips["big_tipper"].astype(int))
    model = lightgbm.train(settings, real, 50)
    log_odds = np.asarray(model.predict(features, raw_score=True))[copies.index]
    if is_rich:
        ranks = copies[list(_IN_WAVES)].astype(float).rank(pct=True).fillna(0.5).to_numpy()
        fixed, log_odds = np.random.default_rng(0), log_odds / 4
        for _ in range(_WAVES):
            chosen = ranks[:, fixed.choice(len(_IN_WAVES), 3, replace=False)]
            log_odds += 0.6 * np.sin(chosen @ fixed.normal(0, 9, 3) + fixed.uniform(0, 2 * np.pi))
    is_big = random.random(len(copies)) < special.expit(log_odds)
    tips = (copies["fare"].fillna(0) * np.where(is_big, 0.25, 0.1)).round(2)  # Stock's own label.
    return copies.assign(big_tipper=is_big.astype(int), tips=tips)
