"""Find the best threshold for scored pairs, then list the worst merges at that threshold.

Equivalent command line for the sweep:

    dask-pairs sweep gold.parquet --truth entity --on id --pred-data pairs.parquet \\
        --pred-edges id_l,id_r --similarity probability --report curve.html
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import dask_pairs as dp

# 20,000 records of 5,000 entities. A matcher gives most true pairs a high probability.
random, ids = np.random.default_rng(0), np.arange(20_000)
left = random.choice(ids, 60_000)
right = np.where(
    random.random(len(left)) < 0.6, left ^ random.integers(1, 4, len(left)), left[::-1]
)
probability = np.where(
    left // 4 == right // 4, *random.beta([[5], [2]], [[2], [5]], (2, len(left)))
)
pairs = {"id_l": left, "id_r": right, "probability": probability.round(3)}
pq.write_table(pa.table({"id": ids, "entity": ids // 4}), "gold.parquet")
pq.write_table(pa.table(pairs), "pairs.parquet")

edges = dp.Edges("id_l", "id_r", similarity="probability")
curve = dp.sweep("entity", edges, data="gold.parquet", pred_data="pairs.parquet", on="id")
print(curve)
curve.report("curve.html")

best = curve.best("pair_f")
edges = dp.Edges("id_l", "id_r", similarity="probability", threshold=best.threshold)
result = dp.evaluate(
    "entity", edges, data="gold.parquet", pred_data="pairs.parquet", on="id", explain=3
)
print("The curve agrees with evaluate:", result.pairs == best.pairs)
for merge in result.merges:
    print(f"The component of record {merge.label} joins {merge.parts} entities")
