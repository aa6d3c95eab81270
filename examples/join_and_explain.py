"""Score a deduplication against gold entities in another file, and list its largest errors.

Equivalent command line:

    dask-pairs score gold.csv --pred-data run.csv --truth entity --pred cluster --on id \\
        --pred-noise -1 --unmatched singleton --explain 3
"""

from pathlib import Path

import dask_pairs as dp

Path("gold.csv").write_text("id,entity\n1,ann\n2,ann\n3,ann\n4,bob\n5,bob\n6,cy\n7,di\n8,ed\n")
Path("run.csv").write_text("id,cluster\n7,-1\n6,-1\n5,20\n4,20\n3,20\n2,10\n1,10\n")

result = dp.evaluate(
    "entity",
    "cluster",
    data="gold.csv",
    pred_data="run.csv",
    on="id",  # The rows may be in any order.
    pred_noise=-1,  # Records 6 and 7 are singletons, not a cluster named -1.
    unmatched="singleton",  # run.csv lacks record 8, which is an error by default.
    explain=3,
)
print(result.scores(["pair_precision", "pair_recall"]))
print("Items affected by each rule:", result.rules)

for split in result.splits:
    print(f"Entity {split.label} loses {split.wrong_pairs} pairs: {dict(split.largest_parts)}")
for merge in result.merges:
    print(f"Cluster {merge.label} adds {merge.wrong_pairs} pairs: {dict(merge.largest_parts)}")
