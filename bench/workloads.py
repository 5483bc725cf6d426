"""The functions that are measured. Each returns a + b, which the load client checks."""

from dataclasses import dataclass

# For a fresh interpreter: what reads the arguments, calls the function and prints its value.
CALLERS = {
    "python": "import json, sys\nprint(json.dumps(main(**json.loads(sys.argv[1]))))\n",
    "javascript": "console.log(JSON.stringify(main(JSON.parse(process.argv[1]))));\n",
}
SOURCE_FLAGS = {"python": "-c", "javascript": "-e"}

# The whole environment of a baseline. Hutch's guests have one BLAS thread too.
BASELINE_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Workload:
    title: str
    language: str
    code: str
    # How many times better than bubblewrap Hutch aims to be.
    latency_target: float
    rate_target: float


WORKLOADS = {
    "python": Workload(
        title="Python function",
        language="python",
        code="def main(a, b):\n    return a + b\n",
        latency_target=25,
        rate_target=6,
    ),
    "pandas": Workload(
        title="With pandas",
        language="python",
        code=(
            "import pandas as pd\n"
            "def main(a, b):\n"
            "    return int(pd.DataFrame({'x': [a, b]})['x'].sum())\n"
        ),
        latency_target=80,
        rate_target=30,
    ),
    "javascript": Workload(
        title="JavaScript",
        language="javascript",
        code="function main({ a, b }) { return a + b; }\nmodule.exports = { main };\n",
        latency_target=25,
        rate_target=6,
    ),
}


def cold_command(interpreter: str, language: str, code: str) -> list[str]:
    """A command that calls the code's main with the JSON arguments given as one more word."""
    return [interpreter, SOURCE_FLAGS[language], code + CALLERS[language]]
