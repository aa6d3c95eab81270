"""Choose among several clusterings of the same items, reading the truth once.

Equivalent command line:

    dask-pairs score candidates.parquet --truth truth --pred coarse --pred noisy --pred fine
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dask_pairs as dp

row_count = 100_000
rng = np.random.default_rng(0)
truth = rng.integers(100, size=row_count)
candidates = {
    "coarse": truth // 2,  # merges pairs of clusters
    "noisy": np.where(rng.random(row_count) < 0.1, rng.integers(100, size=row_count), truth),
    "fine": truth * 2 + rng.integers(2, size=row_count),  # splits each cluster in two
}
pq.write_table(pa.table({"truth": truth, **candidates}), "candidates.parquet")

comparison = dp.compare("truth", list(candidates), data="candidates.parquet")
print(comparison)

# A comparison is a dict of results. The best candidate depends on the score.
for score in "hubert_gamma", "pair_precision", "pair_recall":
    values = {name: result.score(score) for name, result in comparison.items()}
    print(f"Best by {score}: {max(values, key=values.get)}")
