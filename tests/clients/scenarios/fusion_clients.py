"""The unmodified sandbox-fusion client, and verl's reward function."""

import base64
import importlib.util
import os
import runpy
from pathlib import Path

from sandbox_fusion import RunCodeRequest, run_code, run_code_async, summary_run_code_result
from sandbox_fusion.models import SummaryMapping

# By its path, since importing the package takes torch and ray.
VERL = Path(importlib.util.find_spec("verl").origin).parent
judge = runpy.run_path(VERL / "utils/reward_score/sandbox_fusion/utils.py")["check_correctness"]
OUTCOMES = SummaryMapping(**{name: name for name in SummaryMapping.__fields__})
DOUBLERS = {
    "python": "print(2 * int(input()))",
    "nodejs": "console.log(2 * require('fs').readFileSync(0, 'utf8'))",
    "bash": "read n; echo $((2 * n))",
    "cpp": '#include <cstdio>\nint main() { auto n = 0; scanf("%d", &n); printf("%d\\n", 2 * n); }',
}


def run(language, code, **fields):
    reply = run_code(RunCodeRequest(language=language, code=code, **fields), max_attempts=1)
    return summary_run_code_result(reply, OUTCOMES), reply


def rewards(code, inputs, outputs, language="python", timeout=10, **more):
    cases = {"inputs": inputs, "outputs": outputs, **more}
    return judge(os.environ["VERL_URL"], cases, code, timeout=timeout, language=language)[0]


def check_each_language_reads_stdin():
    for language, code in DOUBLERS.items():
        outcome, reply = run(language, code, stdin="21\n")
        assert (outcome, reply.run_result.stdout, reply.run_result.stderr) == (
            "Success",
            "42\n",
            "",
        )
        assert (reply.compile_result is not None) == (language == "cpp")


async def check_the_async_client():
    reply = await run_code_async(RunCodeRequest(language="python", code="print(1)"), max_attempts=1)
    assert reply.run_result.stdout == "1\n"


def check_pytest():
    outcome, reply = run("pytest", "def test_sum(): assert 1 + 1 == 2")
    assert outcome == "Success" and "1 passed" in reply.run_result.stdout
    outcome, reply = run("pytest", "def test_sum(): assert 1 + 1 == 3")
    assert outcome == "RunFailed" and "1 failed" in reply.run_result.stdout
    assert run("pytest", "import no_such_module")[0] == "RunFailed"


def check_each_way_to_fail():
    outcome, reply = run("cpp", "int main() { return x; }")
    assert outcome == "CompileFailed" and "not declared" in reply.compile_result.stderr
    assert run("cpp", "#include <regex>", compile_timeout=0.01)[0] == "CompileTimeout"
    outcome, reply = run("cpp", "int main() { return 7; }")
    assert (outcome, reply.run_result.return_code) == ("RunFailed", 7)
    outcome, reply = run("bash", "echo begun; sleep 600", run_timeout=0.5)
    assert (outcome, reply.run_result.return_code) == ("RunTimeout", None)


def check_files_go_in_and_come_back():
    content = bytes(range(256))
    files = {"in/a.bin": base64.encodebytes(content).decode(), "absent": None}
    code = "cat in/a.bin in/a.bin >b; cp b /tmp/c; touch unasked"
    _, reply = run("bash", code, files=files, fetch_files=["in/a.bin", "./b", "/tmp/c", "absent"])
    fetched = {path: base64.b64decode(text) for path, text in reply.files.items()}
    assert fetched == {"in/a.bin": content, "./b": 2 * content, "/tmp/c": 2 * content}


def check_verl_gives_each_verdict():
    assert rewards(DOUBLERS["python"], ["1", "2", "x"], ["2", "5", ""]) == [True, False, -2]
    assert rewards("while True: pass", [""], [""], timeout=0.3) == [-3]
    assert rewards("int main(", [""], [""], "cpp") == [-4]


def check_verl_calls_a_function():
    code = "class Solution:\n    def top(self, xs: List[int], n): return nlargest(n, xs)"
    cases = [f"[{number}, 0, 100]\n2" for number in range(1, 41)]
    answers = [f"[100, {number}]" for number in range(1, 41)]
    assert rewards(code, cases, answers, fn_name="top") == [True] * 40
