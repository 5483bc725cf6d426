"""Scores candidate programs on every node of a Ray cluster. RAY_ADDRESS names the cluster."""

import ray
from hutch.ray import Cluster, Run

CANDIDATES = ["a + b", "a - b", "a // 0", "sum([a, b])"]

ray.init()
with Cluster(per_node=16) as cluster:
    runs = (
        Run(code=f"def main(a, b): return {candidate}", arguments={"a": 2, "b": 3})
        for candidate in CANDIDATES
    )
    for item in cluster.map_runs(runs, retries=1):
        print(f"{CANDIDATES[item.index]}: {int(item.get().result == 5)}")
