"""hutch run examples/sales.py --args '{"sales": [["north", 120], ["south", 80]]}'"""

import pandas as pd


def main(sales):
    frame = pd.DataFrame(sales, columns=["region", "amount"])
    # A DataFrame comes back as JSON, with no conversion needed here.
    return frame.groupby("region", as_index=False).sum()
