"""BLAS, seeded generators and warnings, in the template that has them preloaded."""

import numpy as np
import pandas as pd

matrix = np.random.default_rng(1).random((400, 400)) + 400 * np.eye(400)
print(np.allclose(matrix @ np.linalg.inv(matrix), np.eye(400)))
np.random.seed(7)
frame = pd.DataFrame({"key": list("abab"), "value": np.random.randint(100, size=4)})
print(frame.groupby("key").sum())
print(np.float64(1) / 0)
frame.to_csv(table := open("unclosed.csv", "w"))
