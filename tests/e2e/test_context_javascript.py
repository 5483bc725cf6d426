"""What a JavaScript cell may say, and what comes back."""

import itertools

import pytest

from notebooks import EXEC_ENV

DECLARATIONS = [
    "let x = () => {n}",
    "const x = () => {n}",
    "var x = () => {n}",
    "function x() {{ return {n} }}",
    "const {{ a: [x] }} = await {{ a: [() => {n}] }}",
    "export const x = () => {n}",
]


@pytest.mark.parametrize(("env", "start"), [({}, "fork"), (EXEC_ENV, "exec")])
def test_state_lasts_between_cells(notebook, env, start):
    context = notebook.create(language="javascript", env=env)
    first = context.ok("""
        let count = 1
        const step = 20
        class Counter { next() { return count += step } }
        console.log(early())
        function early() { return "hoisted" }
    """)
    assert (first["result"], first["stdout"]) == (None, "hoisted\n")
    second = context.ok("new Counter().next(); ({ count, big: 2n ** 70n })")
    assert second["result"] == {"count": 21, "big": 2**70}
    assert second["displays"] == [{"text/plain": f"{{ count: 21, big: {2**70}n }}"}]
    assert second["usage"]["start"] == start


def test_any_declaration_may_replace_any_other(javascript):
    javascript.ok("function call() { return x() }")
    for n, declaration in enumerate(itertools.chain(*itertools.product(DECLARATIONS, repeat=2))):
        javascript.ok(declaration.format(n=n))
        assert javascript.value("call()") == n
    javascript.ok("class x { static n = 1 }")
    assert javascript.value("class x { static n = 2 }\nx.n") == 2
    assert javascript.value("let x\ntypeof x") == "undefined"


def test_constants_stay_constant(javascript):
    javascript.ok("const fixed = 1")
    assert javascript.run("fixed = 2")["error"]["type"] == "TypeError"
    assert javascript.value("fixed") == 1


def test_cells_mean_what_scripts_mean(javascript):
    cases = {
        "": None,
        "// nothing": None,
        "\ufeffconst a = 1\r\na // comment": 1,
        "{ a: 1, b: 2 }": {"a": 1, "b": 2},
        "1, 2;;": 2,
        "let b = 1\nlet c = 2\n;[b, c] = [c, b]\nb": 2,
        "for (var i = 0, j; i < 3; i++) { var k = i }\nfor (var q of [7]);\n[i, k, q]": [3, 2, 7],
        "if (false) var w = 1; else var w = 2\nw": 2,
        "{ let inner = 1 }\ntypeof inner": "undefined",
        "(() => { var own = 1 })(); typeof own": "undefined",
        "const named = () => {}\nnamed.name": "named",
        "`const z = 1; import y from 'x'; ${await 5}`": "const z = 1; import y from 'x'; 5",
        "await(1) + await 2": 3,
        "let sum = 0\nfor await (const n of [1, Promise.resolve(2)]) sum += n\nsum": 3,
        "async function main() { await null; return 'awaited' }\nmain()": "awaited",
        "globalThis.pending = new Promise(() => {})": "Promise { <pending> }",
        "(function () { return this === undefined })()": False,
        "'use strict'\nfunction strict() { return this === undefined }\nstrict()": True,
        "new Set([1])": [1],
        "/a/g": "/a/g",
        "const JSON = 1, Buffer = 2, process = 3; [JSON]": [1],
        "const still = await import('os'); [Buffer, process]": [2, 3],
    }
    for code, result in cases.items():
        reply = javascript.send(code)
        assert (reply["status"], reply["result"]) == ("ok", result), (code, reply["error"])


def test_modules(javascript, notebook):
    notebook.sh("""
        echo 'export default 1; export const two = 2' > own.mjs
        mkdir -p node_modules/common ~/node_modules/homely
        echo 'exports.three = 3' > node_modules/common/index.js
        echo 'module.exports = { ["fo" + "ur"]: 4 }' > ~/node_modules/homely/index.js
    """)
    javascript.ok("""
        import one, {
            two as second,
        } from "./own.mjs"
        import * as path from "node:path"
        import { four } from "homely"
        import axios from "axios"
        import "node:os"
        const { three } = require("common")
        async function later() { return (await import("./own.mjs")).two }
    """)
    found = javascript.value(
        "[one, second, three, four, path.sep, typeof axios.get, await later()]"
    )
    assert found == [1, 2, 3, 4, "/", "function", 2]
    assert "named 'none'" in javascript.run("import { none } from 'fs'")["error"]["message"]
    assert "absent" in javascript.run("import 'absent'")["error"]["message"]


def test_errors_show_the_cells_source_and_nothing_of_the_runtime(javascript):
    javascript.ok("import fs from 'fs'\n\nfunction fail() {\n  throw new RangeError('far')\n}")
    reply = javascript.run("await null\nfail()")
    assert (reply["status"], reply["exit_code"]) == ("error", 1)
    assert reply["error"] == {
        "type": "RangeError",
        "message": "far",
        "traceback": "<cell 1>:4\n  throw new RangeError('far')\n\n"
        "RangeError: far\n    at fail (<cell 1>:4)\n    at <cell 2>:2\n",
    }
    error = javascript.run("1\nlet = = 2")["error"]
    assert error["type"] == "SyntaxError" and error["traceback"].startswith("<cell 3>:2\nlet = = 2")
    assert javascript.run("throw 'text'")["error"]["message"] == "text"


def test_stray_errors_do_not_end_the_context(javascript):
    reply = javascript.ok("""
        const kept = 1
        Promise.reject(new Error("rejected"))
        setTimeout(() => { throw new Error("thrown") })
        await new Promise((resolve) => setTimeout(resolve, 20))
    """)
    assert "Uncaught Error: rejected" in reply["stderr"]
    assert "Uncaught Error: thrown" in reply["stderr"]
    assert javascript.value("kept") == 1


def test_displays(javascript):
    reply = javascript.ok("""
        display([1])
        display({ "image/png": Buffer.from("png") }, { raw: true })
        class Bold { [Symbol.for("Jupyter.display")]() { return { "text/html": "<b>" } } }
        new Bold()
    """)
    assert reply["displays"] == [
        {"text/plain": "[ 1 ]"},
        {"image/png": "cG5n"},
        {"text/plain": "Bold {}", "text/html": "<b>"},
    ]


def test_large_cells_and_results(javascript):
    text = "é" * 1_000_000
    assert javascript.value(f"'{text}'") == text
    assert javascript.ok("new Float64Array(5e6)")["result_format"] == "text"


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_output_goes_on_after_a_write_is_cut_short(javascript, stream):
    code = f"""
        process.{stream}._write = () => {{ delete process.{stream}._write; for (;;); }};
        process.{stream}.write("lost");
    """
    assert javascript.run(code, timeout_s=0.3)["status"] == "timeout"
    assert javascript.ok(f"process.{stream}.write('heard')")[stream] == "heard"
