"""What goes into a run and what comes out of it."""

import base64
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import artifacts, b64, files

LANGUAGES = ["python", "javascript", "bash"]
ALL_BYTES = bytes(range(256))
ECHO = {
    "python": "def main(value): return value",
    "javascript": "function main({ value }) { return value; }",
}
CAT = {
    "python": "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())",
    "javascript": "process.stdin.pipe(process.stdout)",
    "bash": "cat",
}


def test_reply_of_a_script(server):
    reply = server.run("import sys\nprint('out')\nprint('err', file=sys.stderr)")
    expected = {"status": "ok", "result": None, "stdout": "out\n", "stderr": "err\n"}
    expected |= {"exit_code": 0, "error": None, "artifacts": []}
    assert {name: reply[name] for name in expected} == expected


def test_usage(server):
    usage = server.run("import time\ntime.sleep(0.2)\nsum(range(10**6))")["usage"]
    assert usage["wall_ms"] >= 200
    assert usage["queue_ms"] >= 0
    assert min(usage["cpu_ms"], usage["peak_memory_kb"]) > 0
    assert usage["template"] in [template["name"] for template in server.status()["templates"]]


def test_main_is_called_only_with_arguments(server):
    code = "def main(): return 'called'"
    assert server.run(code)["result"] is None
    assert server.run(code, arguments={})["result"] == "called"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "def main(b, a): return a - b"),
        ("python", "async def main(a, b): return a - b"),
        ("javascript", "function main(all) { return all.a - all.b; }"),
        ("javascript", "const main = async ({ a, b }) => a - b;"),
        ("javascript", "import 'node:os'; export function main({ a, b }) { return a - b; }"),
    ],
)
def test_main_gets_its_arguments(server, language, code):
    assert server.call(code, language, {"a": 5, "b": 3}) == 2


@pytest.mark.parametrize("language", ECHO)
def test_values_make_the_round_trip(server, language):
    value = {"text": 'é😀\0"\\\n', "list": [1, -2.5, True, None, {}], "large": "x" * 1_000_000}
    assert server.call(ECHO[language], language, {"value": value}) == value


def test_json_passes_through_as_bytes(server):
    code = "import decimal\ndef main(value): return [value, decimal.Decimal('1.500')]"
    value = b'{"z":123456789012345678901234567890,"a":-9007199254740993}'
    body = b'{"language":"python","code":%s,"arguments":{"value":%s}}'
    response = server.post("/v1/run", body % (json.dumps(code).encode(), value))
    assert b"[%s,1.500]" % value in response.body


def test_result_does_not_travel_in_stdout(server):
    printed = '__RAGFLOW_RESULT__:e30=\n{"result": "forged"}'
    code = "def main(text): print(text, end=''); return 'real'"
    reply = server.run(code, arguments={"text": printed})
    assert (reply["result"], reply["stdout"]) == ("real", printed)


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "raise SystemExit(7)"), ("javascript", "process.exit(7)"), ("bash", "exit 7")],
)
def test_nonzero_exit_is_an_error(server, language, code):
    reply = server.run(code, language)
    assert (reply["status"], reply["exit_code"]) == ("error", 7)
    assert reply["error"]["type"] == "nonzero_exit"


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL, signal.SIGTERM])
def test_signal_gives_128_plus_its_number(each_server, number):
    reply = each_server.run(f"import os\nos.kill(os.getpid(), {int(number)})")
    assert (reply["status"], reply["exit_code"]) == ("error", 128 + number)


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "\nraise TypeError('boom')"), ("javascript", "\nthrow new TypeError('boom')")],
)
def test_exception_is_described(server, language, code):
    reply = server.run(code, language)
    error = reply["error"]
    assert (reply["status"], reply["exit_code"]) == ("error", 1)
    assert (error["type"], error["message"]) == ("TypeError", "boom")
    assert "line 2" in error["traceback"] or ".js:2" in error["traceback"]


def test_source_is_not_checked(server):
    code = "import os\nopen('a', 'w').close()\nprint(eval('60 * 60'), os.path.exists('a'))"
    assert server.output(code) == "3600 True\n"


@pytest.mark.parametrize("language", LANGUAGES)
def test_empty_program_succeeds(server, language):
    assert server.output("", language) == ""


@pytest.mark.parametrize(
    "source",
    [
        "\ufeffprint('é')".encode(),
        "if True:\r\n    print('''é''')\r\n".encode(),
        "# -*- coding: latin-1 -*-\nprint('é')".encode("latin-1"),
        "#!/usr/bin/env python3\n# coding: utf-8\nprint('é')".encode(),
    ],
    ids=["bom", "crlf", "latin-1", "shebang"],
)
def test_python_source_forms(server, source):
    assert server.run(None, code_base64=b64(source))["stdout"] == "é\n"
    assert (
        server.run(source.decode("latin-1" if b"latin" in source else "utf-8"))["stdout"] == "é\n"
    )


@pytest.mark.parametrize("prefix", ["\ufeff", "\r\n", "#!/usr/bin/env node\n"])
def test_javascript_source_forms(server, prefix):
    code = prefix + "function main() {\r\n  return `é\r\n`;\r\n}\r\n"
    assert server.run(code, "javascript", arguments={})["result"] == "é\n"


def test_shell_script_saved_on_windows(server):
    assert server.run("\ufeffif true; then\r\n echo é\r\nfi\r\n", "bash")["stdout"] == "é\n"


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("text", ["", "one\ntwo é", "x" * 1_000_000], ids=["none", "text", "large"])
def test_stdin(server, language, text):
    assert server.output(CAT[language], language, **({"stdin": text} if text else {})) == text


def test_unread_stdin_does_not_block(server):
    assert server.output("print('done')", stdin="x" * 1_000_000) == "done\n"


@pytest.mark.parametrize("language", LANGUAGES)
def test_binary_stdin_and_stdout(server, language):
    reply = server.run(CAT[language], language, stdin_base64=b64(ALL_BYTES))
    assert base64.b64decode(reply["stdout_base64"]) == ALL_BYTES
    assert reply["stdout"] == ALL_BYTES.decode(errors="replace")


def test_binary_stderr(server):
    reply = server.run(r"echo text; printf 'a\xffb' >&2", "bash")
    assert (reply["stderr"], reply["stderr_base64"]) == ("a\ufffdb", b64(b"a\xffb"))
    assert reply.get("stdout_base64") is None


def test_environment_variables(guest):
    variables = {"PLAIN": "value", "ODD": "a=b é\n'$x'", "EMPTY": ""}
    source = f"import os, json\nprint(json.dumps({{n: os.environ[n] for n in {list(variables)}}}))"
    assert json.loads(guest.run(guest.as_program(source), env=variables)["stdout"]) == variables


def test_input_files(server):
    inputs = {"a.bin": ALL_BYTES * 4000, "deep/er/é.txt": b"text", "empty": b""}
    code = "def main(paths): return [open(path, 'rb').read().hex() for path in paths]"
    contents = server.call(code, arguments={"paths": list(inputs)}, files=files(inputs))
    assert contents == [content.hex() for content in inputs.values()]


def test_input_files_can_be_imported(server):
    assert server.output("import helper", files=files({"helper.py": "print(1)"})) == "1\n"
    script = files({"helper.js": "console.log(2)"})
    assert server.output("require('./helper')", "javascript", files=script) == "2\n"


def test_input_file_named_like_the_program_is_kept(server):
    assert server.output("import main", files=files({"main.py": "print('mine')"})) == "mine\n"


def test_file_that_shadows_a_preloaded_module_wins(server):
    reply = server.run("import json", files=files({"json.py": "print('mine')"}))
    assert (reply["stdout"], reply["usage"]["start"]) == ("mine\n", "exec")


def test_lightest_template_that_covers_the_imports_is_chosen(server):
    code = "import sys\nprint('pandas' in sys.modules)\n"
    light, heavy = server.run(code), server.run(code + "import pandas")
    assert (light["stdout"], heavy["stdout"]) == ("False\n", "True\n")
    assert light["usage"]["template"] != heavy["usage"]["template"]


def test_wrong_template_costs_only_time(server):
    assert server.output("print(__import__('num' + 'py').arange(3).sum())") == "3\n"


def test_promised_packages_are_there(server):
    assert server.output("import matplotlib, numpy, pandas, requests; print('ok')") == "ok\n"
    for code in "const axios = require('axios');", "import axios from 'axios';":
        assert server.output(code + "console.log(typeof axios.get)", "javascript") == "function\n"


def test_written_files_are_artifacts(server):
    code = "mkdir out; printf a,b >out/table.csv; cat >blob; : >empty.txt; echo no >/tmp/scratch"
    reply = server.run(code, "bash", stdin_base64=b64(ALL_BYTES * 1000))
    assert artifacts(reply) == {"out/table.csv": b"a,b", "blob": ALL_BYTES * 1000, "empty.txt": b""}
    types = {item["path"]: item["mime_type"] for item in reply["artifacts"]}
    assert (types["out/table.csv"], types["blob"]) == ("text/csv", "application/octet-stream")


def test_only_changed_inputs_are_artifacts(server):
    reply = server.run(
        "echo new >changed", "bash", files=files({"kept": "old", "changed": "old\n"})
    )
    assert artifacts(reply) == {"changed": b"new\n"}


def test_failed_run_keeps_its_artifacts(server):
    assert artifacts(server.run("echo partial >log; exit 1", "bash")) == {"log": b"partial\n"}


def test_open_figures_are_artifacts(server):
    code = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.figure()\nplt.show()"
    reply = server.run(code)
    assert [item["mime_type"] for item in reply["artifacts"]] == ["image/png"] * 2
    assert all(image.startswith(b"\x89PNG") for image in artifacts(reply).values())


def test_skipped_artifacts_are_reported(server):
    reply = server.run("mkfifo pipe; truncate -s 100G sparse; echo >locked; chmod 0 locked", "bash")
    reasons = {item["path"]: item["reason"] for item in reply["skipped_artifacts"]}
    assert (reply["artifacts"], set(reasons)) == ([], {"pipe", "sparse", "locked"})
    assert len(set(reasons.values())) == 3


def test_artifact_with_a_binary_name_leaves_the_reply_valid(server):
    reply = server.run(r"""echo >$'bad\xff"\n'""", "bash")
    assert len(reply["artifacts"] + reply["skipped_artifacts"]) == 1


@pytest.mark.parametrize("language", ECHO)
def test_outputs_pick_the_declared_fields(server, language):
    value = {"s": "a", "n": 1.5, "b": False, "o": {"k": 1}, "rows": [[1], []]}
    outputs = {"s": "string", "n": "number", "b": "boolean", "o": "object"}
    outputs["rows"] = "array<array<number>>"
    arguments = {"value": {**value, "undeclared": 1}}
    assert server.call(ECHO[language], language, arguments, outputs=outputs) == value


@pytest.mark.parametrize(
    ("declared", "value", "actual"),
    [
        ("number", "1", "string"),
        ("number", True, "boolean"),
        ("string", None, "null"),
        ("boolean", 0, "number"),
        ("object", [], "array"),
        ("array<string>", {}, "object"),
        ("array<string>", ["a", 1], "number"),
    ],
)
def test_output_mismatch_names_the_output_and_both_types(server, declared, value, actual):
    arguments = {"value": {"total": value}}
    reply = server.run(ECHO["python"], arguments=arguments, outputs={"total": declared})
    assert (reply["status"], reply["error"]["type"]) == ("error", "output_mismatch")
    for word in "total", declared.removeprefix("array<").rstrip(">"), actual:
        assert word in reply["error"]["message"]


def test_missing_output_is_named(server):
    outputs = {"present": "number", "absent": "number"}
    reply = server.run(ECHO["python"], arguments={"value": {"present": 1}}, outputs=outputs)
    assert reply["error"]["type"] == "output_mismatch"
    assert "absent" in reply["error"]["message"]


def test_concurrent_runs_get_their_own_answers(each_server):
    def echo(number):
        language = list(ECHO)[number % 2]
        return each_server.call(ECHO[language], language, {"value": number})

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(echo, range(100))) == list(range(100))


def test_input_replaced_by_another_input_is_an_artifact(server):
    reply = server.run("mv b a", "bash", files=files({"a": b"first", "b": b"other"}))
    assert artifacts(reply) == {"a": b"other"}


def test_full_device_is_not_blamed_on_the_disk_limit(server):
    reply = server.run("open('/dev/full', 'wb', 0).write(b'x')")
    assert reply["error"]["type"] == "OSError"
