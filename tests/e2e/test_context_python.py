"""What a Python cell may say, and what comes back."""

import base64
import struct

import pytest

from indexes import build_wheel
from notebooks import EXEC_ENV

TABLE = "application/vnd.hutch.table+json"


def png_size(bundle):
    image = base64.b64decode(bundle["image/png"], validate=True)
    assert image.startswith(b"\x89PNG")
    return struct.unpack(">II", image[16:24])


@pytest.mark.parametrize(("env", "start"), [({}, "fork"), (EXEC_ENV, "exec")])
def test_state_lasts_between_cells(notebook, env, start):
    context = notebook.create(env=env)
    first = context.ok("import math\nx = 20\ndef double(): return 2 * x\nprint('set')")
    assert (first["result"], first["stdout"], first["displays"]) == (None, "set\n", [])
    second = context.ok("x += 1\n(double(), __name__, math.floor(2.5))")
    assert second["result"] == [42, "__main__", 2]
    assert second["displays"] == [{"text/plain": "(42, '__main__', 2)"}]
    assert (second["result_display"], second["execution_count"]) == (0, 2)
    assert second["usage"]["start"] == start
    assert context.value("_[0]") == 42


@pytest.mark.parametrize(
    ("code", "result", "form"),
    [
        ("", None, None),
        ("# only a comment", None, None),
        ("1 + 1;", None, None),
        ("None", None, None),
        ("2**100", 2**100, "json"),
        ("'é😀'", "é😀", "json"),
        ("\ufeffx = 1\r\nx\r\n", 1, "json"),
        ("    if True:\n        y = 3\n    y", 3, "json"),
        ("\n\t# note\n\ty = '''a\nb'''\n\ty", "a\nb", "json"),
        ("range(3)", "range(0, 3)", "text"),
        ("x = []; x.append(x); x", "[[...]]", "text"),
        ("import asyncio\nawait asyncio.sleep(0, 'awaited')", "awaited", "json"),
        ("import asyncio\nasyncio.run(asyncio.sleep(0, 'ran'))", "ran", "json"),
        ("'''\n!not a command\n%nor this\n'''", "\n!not a command\n%nor this\n", "json"),
        ("!true\n(7\n% 4\n!= 0)", True, "json"),
        ("import sys\nsys.exit(0)", None, None),
    ],
)
def test_last_expression(python, code, result, form):
    reply = python.send(code)
    assert (reply["status"], reply["result"], reply["result_format"]) == ("ok", result, form)


def test_huge_value_is_shown_in_short(python):
    reply = python.ok("list(range(1_100_000))")
    assert reply["result_format"] == "text"
    assert reply["result"].startswith("[0, 1, 2") and reply["result"].endswith("more characters)")


def test_traceback_shows_each_cells_source_and_nothing_of_the_runtime(python):
    python.ok("def divide(n):\n    return n / 0")
    reply = python.run("kept = 1\nprint('before')\ndivide(1)")
    error = reply["error"]
    assert (reply["status"], reply["exit_code"], reply["stdout"]) == ("error", 1, "before\n")
    assert (error["type"], error["message"]) == ("ZeroDivisionError", "division by zero")
    assert [line for line in error["traceback"].splitlines() if line.strip(" ~^")] == [
        "Traceback (most recent call last):",
        '  File "<cell 2>", line 3, in <module>',
        "    divide(1)",
        '  File "<cell 1>", line 2, in divide',
        "    return n / 0",
        "ZeroDivisionError: division by zero",
    ]
    assert python.value("import inspect\nkept, inspect.getsource(divide)") == [
        1,
        "def divide(n):\n    return n / 0\n",
    ]


@pytest.mark.parametrize(
    ("code", "kind", "shown"),
    [
        ("x = (1,", "SyntaxError", "x = (1,"),
        ("return 1", "SyntaxError", "return 1"),
        ("!true\nx = = 1", "SyntaxError", "x = = 1"),
        ("input()", "EOFError", "input()"),
        ("raise SystemExit(3)", "SystemExit", "raise SystemExit(3)"),
        ("%nonsense", "UsageError", "%pip"),
        ("import asyncio\nawait asyncio.sleep(0)\n{}['k']", "KeyError", "{}['k']"),
        ("def f(): f()\nf()", "RecursionError", "Previous line repeated"),
        ("class E(Exception): __str__ = None\nraise E", "E", "raise E"),
        ("raise ValueError('x' * 5_000_000)", "ValueError", "..."),
    ],
)
def test_errors_leave_the_context_usable(python, code, kind, shown):
    python.ok("kept = 1")
    error = python.send(code)["error"]
    assert error["type"] == kind
    assert shown in error["traceback"]
    assert "hutch" not in error["traceback"] and "asyncio/" not in error["traceback"]
    assert python.value("kept") == 1


def test_running_out_of_descriptors_loses_nothing(python):
    error = python.run("held = []\nwhile True: held.append(open('/dev/null'))")["error"]
    assert error["type"] == "OSError" and "Too many open files" in error["message"]
    assert python.value("count = len(held); held.clear(); count") > 100


def test_tasks_go_on_between_cells(python, notebook):
    python.ok("""
        import asyncio
        async def later():
            await asyncio.sleep(0.05)
            open("mark", "w").close()
            return "done"
        task = asyncio.create_task(later())
        await asyncio.sleep(0)
    """)
    notebook.sh("until [ -e mark ]; do sleep 0.01; done")
    assert python.value("await task") == "done"


def test_shell_lines(python):
    reply = python.ok("""
        name = "wörld"
        for count in range(2):
            !echo {name} {count} | awk '{print $1 $2}'
        lines = !printf 'a\\nb\\n'
        !echo "it's" >&2; exit 4
        %env GREETING=hello
        %cd /tmp
        %matplotlib inline
        !echo $GREETING ${PWD}
        lines, _exit_code
    """)
    assert reply["stdout"] == "wörld0\nwörld1\n/tmp\nhello /tmp\n"
    assert (reply["stderr"], reply["result"]) == ("it's\n", [["a", "b"], 0])
    assert python.ok("%%bash\nfor n in 1 2; do\n  echo $n\ndone")["stdout"] == "1\n2\n"


@pytest.mark.slow
def test_pip_installs_into_the_home(python, notebook):
    name, wheel = build_wheel("greeter", "1.5")
    python.ok(f"open({name!r}, 'wb').write({wheel!r})")
    assert python.run("import greeter")["error"]["type"] == "ModuleNotFoundError"
    python.ok(f"%pip install --no-index ./{name}", timeout_s=120)
    probe = "import greeter, os\ngreeter.VERSION, greeter.__file__.startswith(os.environ['HOME'])"
    assert python.value(probe) == ["1.5", True]
    assert notebook.context("later").value(probe) == ["1.5", True]
    failed = python.run("%pip install --no-index ./missing.whl", timeout_s=120)
    assert failed["error"]["type"] == "CalledProcessError"


def test_forks_and_process_pools(python):
    python.ok("import multiprocessing, os\ndef square(n): return n * n")
    assert python.value("with multiprocessing.Pool(2) as p: r = p.map(square, [2, 3])\nr") == [4, 9]
    assert python.value("child = os.fork()\nchild and os.waitpid(child, 0)[1] == 0") is True
    assert python.ok("1")["execution_count"] == 4


def test_objects_show_themselves(python):
    reply = python.ok("""
        class Rich:
            def __repr__(self): return "rich"
            def _repr_html_(self): return "<b>rich</b>"
            def _repr_png_(self): return b"\\x89PNG", {"width": 1}
            def _repr_json_(self): return {"big": 2**70}
            def _repr_latex_(self): return None
            def _repr_svg_(self): raise ValueError("no picture")
            def _repr_mimebundle_(self, include, exclude): return {"text/markdown": "**rich**"}
        display("first", Rich)
        display({"text/html": "<hr>"}, raw=True)
        Rich()
    """)
    assert reply["displays"] == [
        {"text/plain": "'first'"},
        {"text/plain": "<class '__main__.Rich'>"},
        {"text/html": "<hr>"},
        {
            "text/plain": "rich",
            "text/markdown": "**rich**",
            "text/html": "<b>rich</b>",
            "image/png": "iVBORw==",
            "application/json": {"big": 2**70},
        },
    ]
    assert reply["result_display"] == 3
    assert "no picture" in reply["stderr"]


def test_ipythons_display_is_ours(python, notebook):
    notebook.sh(
        "mkdir IPython; : > IPython/__init__.py; "
        "echo 'def display(*objects): print(*objects)' > IPython/display.py"
    )
    reply = python.ok("from IPython.display import display as show\nshow(1)")
    assert (reply["displays"], reply["stdout"]) == ([{"text/plain": "1"}], "")


def test_data_frames_are_bounded(python):
    reply = python.ok("""
        import pandas as pd
        pd.DataFrame({"n": [1.5, None], "day": pd.to_datetime(["2024-01-02", None])})
    """)
    (bundle,) = reply["displays"]
    assert reply["usage"]["template"] == "python-data"
    assert reply["result"] == [{"n": 1.5, "day": "2024-01-02T00:00:00"}, {"n": None, "day": None}]
    assert "<table" in bundle["text/html"]
    assert bundle[TABLE] == {
        "columns": ["n", "day"],
        "index": [0, 1],
        "data": [[1.5, "2024-01-02T00:00:00"], [None, None]],
        "total_rows": 2,
        "total_columns": 2,
    }
    reply = python.ok("pd.DataFrame({'a': range(500_000), 'b': object})")
    table = reply["displays"][0][TABLE]
    assert reply["result_format"] == "text"
    assert (len(table["data"]), table["total_rows"]) == (1000, 500_000)
    assert table["data"][7] == [7, "<class 'object'>"]


@pytest.mark.slow
@pytest.mark.parametrize("preloaded", [True, False])
def test_figures_and_images(python, preloaded):
    if not preloaded:
        python.ok("1")
    reply = python.ok("""
        import matplotlib.pyplot as plt
        plt.plot([1, 2])
        plt.show()
        plt.bar(["a"], [1]);
    """)
    assert reply["usage"]["template"] == ("python-plot" if preloaded else "python")
    first, second = reply["displays"]
    assert min(png_size(first)) > 100 and first["image/png"] != second["image/png"]
    assert python.ok("x = 1")["displays"] == []
    reply = python.ok("figure, axes = plt.subplots()\nfigure")
    assert (len(reply["displays"]), reply["result_display"]) == (1, 0)
    reply = python.ok("""
        from PIL import Image
        Image.new("CMYK", (3, 2)).show()
        Image.new("L", (8192, 4096))
    """)
    assert [png_size(bundle) for bundle in reply["displays"]] == [(3, 2), (2048, 1024)]


def test_the_sandboxs_own_modules_do_not_disturb_the_runtime(python, notebook):
    python.ok("1")
    names = "subprocess traceback linecache selectors token tokenize signal binascii fcntl"
    notebook.sh(f"for name in {names}; do echo 'MINE = 1' > $name.py; done")
    assert python.ok("!echo shell")["stdout"] == "shell\n"
    assert "1 / 0" in python.run("1 / 0")["error"]["traceback"]
    assert python.ok("display(range(1))")["displays"] == [{"text/plain": "range(0, 1)"}]
    assert python.value("async def f(): return 1\nawait f()") == 1
    assert python.value("import subprocess\nsubprocess.MINE") == 1
