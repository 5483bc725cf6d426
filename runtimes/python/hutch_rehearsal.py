"""A typical program, run ahead of the request to touch the pages that the real one will."""

import json
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Sequence


def main(name: str, values: "Sequence[float]") -> object:
    rows = [{"name": f"{name} {index}", "value": value * 2} for index, value in enumerate(values)]
    result = {"rows": json.loads(json.dumps(rows)), "total": sum(values) + 1, "empty": not values}
    if "pandas" in sys.modules:
        frame = sys.modules["pandas"].DataFrame({"a": [1, 2, 3], "b": values})
        result.update(sum=frame["a"].sum(), mean=frame["b"].mean(), frame=frame)
    return result
