import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline.serving.batch.neighbours import nearest


@pytest.mark.parametrize(("queries", "others"), [(1100, 4098), (2, 3)])
def test_the_search_by_blocks_equals_a_search_of_everything(tmp_path, queries, others):
    random, units = np.random.default_rng(0), []
    for name, count in (("q", queries), ("o", others)):
        vectors = random.normal(size=(count, 8))
        columns = {"file": list(map(str, range(count))), "embedding": vectors.tolist()}
        pq.write_table(pa.table(columns), tmp_path / name, row_group_size=64)
        units.append(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    found = pa.Table.from_batches(nearest(tmp_path / "q", tmp_path / "o", 5)).to_pandas()
    cosines = units[0] @ units[1].T
    best = -np.sort(-cosines, axis=1)[:, :5].ravel()
    named = cosines[found["file"].astype(int), found["neighbour"].astype(int)]
    assert np.allclose([named, found["similarity"]], best, atol=1e-5)
    assert found["rank"].tolist() == [1, 2, 3, 4, 5][:others] * queries
