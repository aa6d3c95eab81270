"""Score labels that are in memory: in one pass, then in batches."""

import numpy as np

import dask_pairs as dp

truth = np.array(["cat", "cat", "dog", "dog", "owl", "owl"])
pred = np.array([0, 0, 1, 1, 1, 2])

result = dp.evaluate(truth, pred)
print(result.pairs)
print(f"Hubert Gamma: {result.score('hubert_gamma'):.4f}")

# A Contingency maps (truth label, predicted label) to a count. Tables can be added, so batches can
# be counted at different times or on different machines. Pairs across batches are included.
first_batch = dp.contingency(truth[:3], pred[:3])
second_batch = dp.contingency(truth[3:], pred[3:])
table = first_batch + second_batch
print(dict(table))
print("Merged batches match one pass:", table.evaluate().pairs == result.pairs)

# Precomputed counts, as from a GROUP BY, can be added too. Pair counts are exact at any size.
precomputed = dp.Contingency.from_dict({("cat", 0): 5_000_000_000, ("dog", 1): 3_000_000_000})
print((table + precomputed).evaluate().pairs)
