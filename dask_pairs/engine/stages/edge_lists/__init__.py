"""The stages for edge lists. The entry point is `components`.

1. `edge_scan` shuffles the edges by their left id, and the labelled rows by their id.
2. `node_numbering` numbers the ids of each shard, and shuffles the edges again by their right id.
3. `root_search` finds the root of each node, and `components` labels it with the smallest id.
4. `threshold_sweep` merges the numbered edges in order instead, and counts after every merge.
"""
