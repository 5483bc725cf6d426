"""schemathesis finds nothing on which the server and its OpenAPI document disagree."""

import json
import subprocess
import sys

import pytest

import schema_trial
from harness import IS_ROOT

SHORT = ["--phases=fuzzing", "--max-examples=5"]
FULL = ["--phases=examples,coverage,fuzzing,stateful", "--max-examples=50"]


@pytest.mark.slow
def test_server_keeps_to_its_document(size, seed, report, tmp_path):
    # Generated requests name registries, indexes and models, and none of them may be reached.
    closed_network = ["unshare", "--net", *([] if IS_ROOT else ["--map-root-user"])]
    options = [f"--seed={seed}", "--checks=all", "--suppress-health-check=all"]
    options += ["--report=json", "--report-json-path=report.json", *size(short=SHORT, full=FULL)]
    command = [*closed_network, sys.executable, schema_trial.__file__, tmp_path, *options]
    assert subprocess.run(command).returncode == 0

    figures = json.loads((tmp_path / "report.json").read_text())
    operations = figures["operations"]
    assert operations["tested"] == operations["total"] > 0
    report(f"{figures['test_cases']['generated']:,} requests to {operations['total']} operations")
