"""Recognises a table in which an entity's rows end with an event, as a customer's do with churn.

In such a table, the entity's id tells a model how long the entity lasted within the train split,
which is the label. The model then takes every new id for one that is about to end.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.data.tables.leakage.associations import codes_of, numbers_of

_FEWEST_ENTITIES, _FEWEST_EVENTS, _MOST_CLASSES = 50, 20, 10
_FEWEST_PAIRS = 15
"""Chance must lead us to expect this many pairs of events, for their absence to mean anything."""
_NEARLY_ALL, _MOST_OF_OTHER_ROWS = 0.9, 0.5


def ends_with_an_event(ids: pa.Array, times: pa.Array, labels: Sequence[pa.Array]) -> bool:
    """Returns whether some class of a label occurs almost only in an id's latest row."""
    if (moments := numbers_of(times)) is None or len(ids.unique()) < _FEWEST_ENTITIES:
        return False
    entities = codes_of(ids)
    latest = np.full(entities.max() + 1, -np.inf)
    np.fmax.at(latest, entities, moments)
    # The rows at the end of the data are the latest of their ids, whatever their label.
    is_telling = moments < latest.max()
    is_last = (moments == latest[entities])[is_telling]
    for label in (own for own in labels if len(own.unique()) <= _MOST_CLASSES):
        for value in label.drop_null().unique():
            has_it = pc.equal(label, value).fill_null(False).to_numpy(False)[is_telling]
            if min(has_it.sum(), (~has_it).sum()) < _FEWEST_EVENTS:
                continue
            if (
                is_last[has_it].mean() >= _NEARLY_ALL
                and is_last[~has_it].mean() <= _MOST_OF_OTHER_ROWS
            ):
                return True
    return False


def happens_only_once(ids: pa.Array, classes: np.ndarray) -> bool:
    """Returns whether two rows of an id hardly ever share the rarer of two classes.

    This needs no dates. It also holds where each id has one winner, as a race does.
    """
    sizes, counts = np.bincount(entities := codes_of(ids)), np.bincount(classes)
    if len(sizes) < _FEWEST_ENTITIES or np.count_nonzero(counts) != 2:
        return False
    has_it = classes == np.where(counts, counts, len(classes)).argmin()
    events = np.bincount(entities, has_it)
    by_chance = (sizes * (sizes - 1.0)).sum() / 2 * has_it.mean() ** 2
    return bool(by_chance >= _FEWEST_PAIRS and (events * (events - 1)).sum() / 2 < by_chance / 10)
