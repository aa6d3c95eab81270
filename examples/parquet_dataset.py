"""Score a directory of Parquet files, and save the result for later.

Equivalent command line:

    dask-pairs generate few labels --rows 1M --file-rows 100k
    dask-pairs score labels --truth truth --pred pred --output result.json
    dask-pairs show result.json --scores adjusted_mutual_info

Next, local_cluster.py scores these files on worker processes.
"""

import dask_pairs as dp
from dask_pairs.workloads import generate

generate("few", "labels", rows=1_000_000, file_rows=100_000)

# The two columns are streamed on threads, so the directory may be far larger than memory.
result = dp.evaluate("truth", "pred", data="labels")
print(result)
print(result.pairs)
print(result.scores(["hubert_gamma", "sokal_sneath1", "sokal_sneath2"]))

# The saved file is small, and is enough to compute further scores without the data.
result.save("result.json")
print(f"AMI, from the saved file: {dp.load('result.json').score('adjusted_mutual_info'):.4f}")
