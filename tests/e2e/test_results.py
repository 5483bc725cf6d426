"""Calling main: how it is found, what its value becomes, and how its failures are reported."""

import json
import textwrap

import pytest

from harness import artifacts, files

PNG = b"\x89PNG"

PYTHON_PRELUDE = """
import collections, dataclasses, enum, socket
from datetime import *
from decimal import Decimal
from pathlib import Path
from uuid import UUID

Colour = enum.Enum("Colour", {"RED": "red"})
Level = enum.IntEnum("Level", "LOW")
Pair = collections.namedtuple("Pair", "a b")
Point = dataclasses.make_dataclass("Point", ["x", "y"])
nan, inf = float("nan"), float("inf")
"""

PYTHON_VALUES = {
    "None": "null",
    "{'z': True, 'a': (1, 2.0, -0.0, 1e100)}": '{"z":true,"a":[1,2.0,-0.0,1e+100]}',
    "2 ** 80": "1208925819614629174706176",
    "10 ** 5000": "1" + "0" * 5000,
    r"'é🐇\n\"\0'": r'"é🐇\n\"\u0000"',
    r"'\ud800'": r'"\ud800"',
    "[nan, inf, -inf]": "[null,null,null]",
    "{2: 0, 1.5: 0, True: 0, None: 0, inf: 0}": '{"2":0,"1.5":0,"true":0,"null":0,"Infinity":0}',
    "{date(2024, 1, 2): time(3, 4)}": '{"2024-01-02":"03:04:00"}',
    "datetime(2024, 1, 2, 3, tzinfo=timezone.utc)": '"2024-01-02T03:00:00+00:00"',
    "timedelta(minutes=1, milliseconds=500)": "60.5",
    "[Decimal('0.10000000000000000000010'), Decimal('NaN')]": "[0.10000000000000000000010,null]",
    "[{3, 1, 2}, frozenset('ba')]": '[[1,2,3],["a","b"]]',
    "[UUID(int=1), Path('/a/b')]": '["00000000-0000-0000-0000-000000000001","/a/b"]',
    "[Colour.RED, Level.LOW]": '["red",1]',
    "Point(Pair(1, 2), Point(3, 4))": '{"x":[1,2],"y":{"x":3,"y":4}}',
    "[collections.Counter('aab'), collections.deque([1])]": '[{"a":2,"b":1},[1]]',
    "[[1]] * 2": "[[1],[1]]",
}

PANDAS_VALUES = {
    "[np.int8(1), np.float32(0.5), np.float64('nan'), np.bool_(1), np.str_('a')]": (
        '[1,0.5,null,true,"a"]'
    ),
    "[np.arange(4).reshape(2, 2), np.array(7)]": "[[[0,1],[2,3]],7]",
    "{np.int64(1): np.ma.array([1, 2], mask=[0, 1])}": '{"1":[1,null]}',
    "np.array(['2024-01-02', 'NaT'], 'datetime64[D]')": '["2024-01-02",null]',
    "np.array([0], 'datetime64[ns]')": '["1970-01-01T00:00:00.000000000"]',
    "np.array([1500, 'NaT'], 'timedelta64[ms]')": "[1.5,null]",
    "[pd.NaT, pd.NA, pd.Timedelta('1min')]": "[null,null,60.0]",
    "[pd.Period('2024-01'), pd.Index([1]), pd.Categorical(['a'])]": '["2024-01",[1],["a"]]',
    "pd.DataFrame({'n': [1, 2], 'x': [0.5, None]})": '[{"n":1,"x":0.5},{"n":2,"x":null}]',
    "pd.DataFrame({'t': pd.to_datetime(['2024-01-02', None])})": (
        '[{"t":"2024-01-02T00:00:00"},{"t":null}]'
    ),
    "pd.DataFrame({'n': [2, 3, 1]}).sort_values('n').head(2)": '[{"n":1},{"n":2}]',
    "pd.DataFrame({'n': [1]}, index=['a'])": '[{"index":"a","n":1}]',
    "pd.DataFrame({'k': [7, 7], 'n': [1, 2]}).groupby('k').agg(['sum'])": '[{"k":7,"n.sum":3}]',
    "pd.DataFrame()": "[]",
    "pd.Series([1, None], dtype='Int64')": "[1,null]",
    "pd.Series([5, 5, 9]).value_counts()": '{"5":2,"9":1}',
    "pd.Series([1, 2], ['a', 'a'])": '[{"index":"a","value":1},{"index":"a","value":2}]',
    "pd.DataFrame({'a': [1], 'b': [2], 'n': [3]}).groupby(['a', 'b']).n.sum()": (
        '[{"a":1,"b":2,"n":3}]'
    ),
}

JAVASCRIPT_VALUES = {
    "undefined": "null",
    "{ z: true, a: [undefined, NaN], u: undefined }": '{"z":true,"a":[null,null],"u":null}',
    "2n ** 80n": "1208925819614629174706176",
    r"'é🐇\n\ud800'": r'"é🐇\n\ud800"',
    "[new Date(0), new Date(NaN)]": '["1970-01-01T00:00:00.000Z",null]',
    "new Map([['b', new Set([2, 1])], [1, 0]])": '{"b":[2,1],"1":0}',
    "[Float32Array.of(0.5), BigInt64Array.of(-1n)]": "[[0.5],[-1]]",
    "{ a: { toJSON: (key) => key + '!' } }": '{"a":"a!"}',
    "[new (class { x = 1 })(), Object.create(null), new String('s')]": '[{"x":1},{},"s"]',
    "Array(2).fill([1])": "[[1],[1]]",
}

UNSERIALIZABLE = [
    ("python", "{'a': [0, 1, socket.socket()]}", 'result["a"][2] has type socket'),
    ("python", "b'raw'", "result has type bytes"),
    ("python", "{1: Point(0, 1j)}", 'result[1]["y"] has type complex'),
    ("python", "[Point]", "result[0] has type type"),
    ("python", "(n for n in [1])", "result has type generator"),
    ("python", "[{(1, 2): 0}]", "result[0] has a key of type tuple"),
    ("python", "(loop := {}).update(me=[loop]) or loop", 'result["me"][0] is a cycle'),
    ("pandas", "pd.DataFrame({'a': [object()]})", 'result[0]["a"] has type object'),
    ("pandas", "np.array([1j])", "result[0] has type complex"),
    ("pandas", "pd.DataFrame([[1, 2]], columns=['a', 'a'])", "result is a DataFrame with two"),
    ("javascript", "{ a: [0, 1, () => {}] }", 'result["a"][2] has type function'),
    ("javascript", "Symbol()", "result has type symbol"),
    ("javascript", "{ forgot: Promise.resolve() }", 'result["forgot"] has type Promise'),
    ("javascript", "[new Map([[{}, 0]])]", "result[0] has a key of type Object"),
    ("javascript", "((loop) => (loop.me = [loop], loop))({})", 'result["me"][0] is a cycle'),
]

MAINS = {
    "function": ("python", "def main(a, b=1): return a + b"),
    "async": ("python", "import asyncio\nasync def main(a): return await asyncio.sleep(0, a + 1)"),
    "guarded": ("python", "main = lambda a: a + 1\nif __name__ == '__main__': exit(9)"),
    "declared": ("javascript", "function main({ a }) { return a + 1 } // no final newline"),
    "arrow": ("javascript", "'use strict'\nconst main = async ({ a }) => await a + 1"),
    "js-guarded": ("javascript", "let main = (o) => o.a + 1; if (require.main === module) throw 1"),
    "shebang": ("javascript", "#!/usr/bin/env node\nvar main = ({ a }) => a + 1"),
    "exports": ("javascript", "exports.main = ({ a }) => a + 1"),
    "module.exports": ("javascript", "module.exports = ({ a }) => a + 1"),
    "esm-export": ("javascript", "export async function main({ a }) { return a + 1 }"),
    "esm-renamed": ("javascript", "const add = ({ a }) => a + 1; export { add as main }"),
    "esm-default": ("javascript", "export default ({ a }) => a + 1"),
    "esm-private": ("javascript", "import 'fs'; const one = await 1, main = ({ a }) => a + one"),
}


def returning(kind, expression):
    """A request whose main returns the expression."""
    if kind == "javascript":
        return {"language": kind, "code": f"const main = () => ({expression})", "arguments": {}}
    prelude = "import numpy as np, pandas as pd" if kind == "pandas" else PYTHON_PRELUDE
    code = f"{prelude}\ndef main(): return {expression}"
    return {"language": "python", "code": code, "arguments": {}}


def spelling(text):
    """Parses JSON, but keeps its key order and each number's digits."""

    def number(digits):
        return ("number", digits)

    def members(pairs):
        return {"members": pairs}

    return json.loads(text, parse_int=number, parse_float=number, object_pairs_hook=members)


def result_spelling(response):
    reply = dict(spelling(response.body)["members"])
    assert reply["status"] == "ok", response.body
    return reply["result"]


def failure(server, code, language="python", **fields):
    reply = server.run(textwrap.dedent(code), language, arguments={}, **fields)
    assert (reply["status"], reply["exit_code"], reply["result"]) == ("error", 1, None), reply
    assert "hutch" not in reply["stderr"]
    return reply


@pytest.mark.parametrize(
    ("kind", "expression", "expected"),
    [
        pytest.param(kind, expression, expected, id=f"{kind}-{expression[:40]}")
        for kind, values in [
            ("python", PYTHON_VALUES),
            ("pandas", PANDAS_VALUES),
            ("javascript", JAVASCRIPT_VALUES),
        ]
        for expression, expected in values.items()
    ],
)
def test_value(server, kind, expression, expected):
    response = server.post("/v1/run", returning(kind, expression))
    assert result_spelling(response) == spelling(expected)


@pytest.mark.parametrize(("kind", "expression", "message"), UNSERIALIZABLE)
def test_unserializable_value(server, kind, expression, message):
    request = returning(kind, expression)
    error = failure(server, request["code"], request["language"])["error"]
    assert error["type"] == "unserializable_result"
    assert error["message"].startswith(message)


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "def main(depth): return [main(depth - 1)] if depth else 0"),
        ("javascript", "const main = ({ depth }) => depth ? [main({ depth: depth - 1 })] : 0"),
    ],
)
def test_nesting_limit(server, language, code):
    assert server.call(code, language, {"depth": 128}) == json.loads("[" * 128 + "0" + "]" * 128)
    error = server.run(code, language, arguments={"depth": 129})["error"]
    assert error["type"] == "unserializable_result"
    assert error["message"].endswith("nested more than 128 levels deep")


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", "def main(text): return text"), ("javascript", "const main = (o) => o.text")],
)
def test_a_value_may_span_frames(server, language, code):
    text = "é世🐇" * 30000
    assert server.call(code, language, {"text": text}) == text


def test_python_arguments_keep_their_digits_and_order(server):
    value = '{"z":' + "9" * 5000 + ',"a":1.0}'
    body = f'{{"language":"python","code":"def main(**all): return all","arguments":{value}}}'
    assert result_spelling(server.post("/v1/run", body.encode())) == spelling(value)


@pytest.mark.parametrize("start", ["fork", "exec"])
@pytest.mark.parametrize(("language", "code"), MAINS.values(), ids=MAINS)
def test_main_is_found(server, language, code, start):
    env = {"PYTHONHASHSEED": "0", "NODE_OPTIONS": ""} if start == "exec" else {}
    reply = server.run(code, language, arguments={"a": 41}, env=env)
    assert (reply["status"], reply["result"], reply["usage"]["start"]) == ("ok", 42, start), reply
    assert (reply["stdout"], reply["stderr"], reply["artifacts"]) == ("", "", [])


@pytest.mark.parametrize(
    ("language", "code"),
    [("python", ""), ("python", "main = 1"), ("javascript", ""), ("javascript", "export {}")],
)
def test_a_missing_main_is_explained(server, language, code):
    assert "no function named main" in failure(server, code, language)["error"]["message"]


def test_a_missing_argument_is_named(server):
    error = failure(server, "def main(city): pass")["error"]
    assert error["type"] == "TypeError"
    assert "'city'" in error["message"]


@pytest.mark.parametrize("keyword", ["def", "async def"])
def test_python_traceback_starts_at_main(server, keyword):
    reply = failure(server, f"{keyword} main():\n    raise KeyError('é')")
    traceback = (
        "Traceback (most recent call last):\n"
        '  File "/workspace/main.py", line 2, in main\n'
        "    raise KeyError('é')\n"
        "KeyError: 'é'\n"
    )
    assert reply["error"] == {"type": "KeyError", "message": "'é'", "traceback": traceback}
    assert reply["stderr"] == traceback


@pytest.mark.parametrize("prefix", ["", "async ", "export "])
def test_javascript_traceback_starts_at_main(server, prefix):
    code = f"{prefix}function main() {{\n  throw new RangeError('é');\n}}"
    reply = failure(server, code, "javascript")
    error = reply["error"]
    assert (error["type"], error["message"]) == ("RangeError", "é")
    assert error["traceback"].replace("file://", "") == (
        "RangeError: é\n    at main (/workspace/main.js:2:9)\n"
    )
    assert error["traceback"] in reply["stderr"]


@pytest.mark.parametrize("code", ["const main =", "function main() {"])
def test_unfinished_javascript_is_blamed_on_its_own_line(server, code):
    reply = failure(server, code, "javascript")
    assert reply["error"]["message"] == "Unexpected end of input"
    assert reply["stderr"].startswith(f"/workspace/main.js:1\n{code}\n")


def test_javascript_may_throw_anything(server):
    error = failure(server, "function main() { throw 'text' }", "javascript")["error"]
    assert error["message"] == "text"


def test_a_promise_that_cannot_settle_is_an_error(server):
    error = failure(server, "const main = () => new Promise(() => {})", "javascript")["error"]
    assert "nothing can settle" in error["message"]


def test_work_left_by_main_may_finish_but_cannot_hold_the_result(server):
    code = """
        function main() {
          setTimeout(() => console.log('soon'), 20);
          setInterval(() => {}, 100);
          return 1;
        }
    """
    reply = server.run(code, "javascript", arguments={})
    assert (reply["status"], reply["result"], reply["stdout"]) == ("ok", 1, "soon\n")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "import atexit, os\natexit.register(os._exit, 0)\nmain = lambda: 1"),
        ("python", "class Late:\n    def __del__(self): pass\nlate = Late()\nmain = lambda: 1"),
        ("javascript", "process.on('exit', () => process.exit(0)); const main = () => 1"),
        ("javascript", "process.removeAllListeners('exit'); const main = () => 1"),
    ],
)
def test_the_result_survives_any_ending(server, language, code):
    assert server.call(code, language) == 1


@pytest.mark.parametrize("child", ["return 'child'", "raise ValueError"])
def test_only_the_original_process_reports(server, child):
    code = f"import os\ndef main():\n    if os.fork() == 0: {child}\n    os.wait()\n    return 1"
    reply = server.run(code, arguments={})
    assert (reply["status"], reply["result"], reply["error"]) == ("ok", 1, None)


def test_open_figures_become_artifacts(server):
    code = """
        import matplotlib.pyplot as plt
        for _ in range(3):
            plt.figure(figsize=(1, 1)).gca().plot([1, 2])
            plt.show()
        plt.close()
    """
    reply = server.run(textwrap.dedent(code), files=files({"figure-1.png": "an input"}))
    assert (reply["status"], reply["stderr"]) == ("ok", "")
    images = {path: content[:4] for path, content in artifacts(reply).items()}
    assert images == {"figure-2.png": PNG, "figure-3.png": PNG}


def test_a_figure_that_cannot_be_drawn_spares_the_result(server):
    code = "import matplotlib.pyplot as plt\ndef main():\n    plt.title('$^$')\n    return 1"
    reply = server.run(code, arguments={})
    assert (reply["status"], reply["result"], reply["artifacts"]) == ("ok", 1, [])
    assert reply["stderr"].startswith("figure 1 was not saved")
