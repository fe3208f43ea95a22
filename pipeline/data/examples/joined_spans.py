"""Joins small spans into larger units for caching, because each cache entry has a fixed cost."""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence

from trainer_module.data.dataset import Shard


def runs_of(
    shards: Sequence[Shard], rows: int, name_of: Callable[[Shard], str]
) -> list[list[Shard]]:
    """Divides the shards into consecutive runs of about `rows` rows.

    Shards with the same name stay together. A hash of the name decides where a run ends, so when
    the window moves on, only the first and the last run change.
    """
    total, by_name = sum(shard.rows for shard in shards), defaultdict(list)
    for shard in shards:
        by_name[name_of(shard)].append(shard)
    if total < 2 * rows:
        return [list(shards)] if shards else []
    length = 2 ** max(round(math.log2(rows * len(by_name) / total)), 0)
    runs: list[list[Shard]] = [[]]
    for name, own in by_name.items():
        runs[-1] += own
        if zlib.crc32(name.encode()) % length == 0:
            runs.append([])
    return [run for run in runs if run]
