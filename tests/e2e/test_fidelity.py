"""A run behaves as the plain interpreter does, whether it was forked or exec'd."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE_S, artifacts, files, guest_node, guest_python

PROGRAMS = Path(__file__).parent / "programs"
STDIN = "first line\r\nsécond\nno newline"
# A variable that the interpreter reads only as it starts rules out a fork.
FORCE_EXEC = {"python": {"PYTHONHASHSEED": "0"}, "javascript": {"NODE_OPTIONS": ""}}
# These differ with how Node was entered, and none of them is the program's or ours.
NODE_INTERNAL_FRAME = re.compile(r"^.*    at (.*\()?(async )?node:.*?( \{)?\n", re.MULTILINE)

PYTHON = {
    "empty": "",
    "exception": "def divide():\n    return 1 / 0\n\nprint('before')\ndivide()\n",
    "chained": "try:\n    {}['a']\nexcept KeyError as error:\n    raise ValueError('é') from error",
    "group": "raise ExceptionGroup('both', [ValueError(1), TypeError(2)])",
    "suggestion": "import collections\ncollections.Countr",
    "in_library": "import json\njson.loads('{')",
    "in_coroutine": "import asyncio\nasync def fail():\n    1 / 0\nasyncio.run(fail())",
    "unprintable": "class Odd(Exception):\n    __str__ = None\nraise Odd",
    "missing_module": "import no_such_module",
    "syntax_error": "print('never')\nif True print(1)\n",
    "indentation_error": "if True:\nprint(1)\n",
    "warnings": "import warnings\nprint(1 is 1)\nwarnings.warn('old', DeprecationWarning)",
    "annotations": "x: int = 1\nprint(__annotations__)",
    "exit_none": "import sys\nsys.exit()",
    "exit_number": "exit(3)",
    "exit_wraps": "raise SystemExit(-1)",
    "exit_message": "import sys\nsys.exit('goodbye')",
    "exit_at_once": "import atexit, os\natexit.register(print, 'never')\nos._exit(9)",
    "interrupt": "import signal\nsignal.raise_signal(signal.SIGINT)",
    "signal": "import os\nprint('before')\nos.kill(os.getpid(), 15)",
    "alarm": "import signal\nsignal.setitimer(signal.ITIMER_REAL, 0.01)\nsignal.pause()",
    "atexit": "import atexit\natexit.register(print, 1)\natexit.register(print, 2)\n1 / 0",
    "excepthook": "import sys\nsys.excepthook = lambda *details: print(details[1])\n1 / 0",
    "excepthook_exits": "import sys\nsys.excepthook = lambda *_: sys.exit(6)\n1 / 0",
    "excepthook_fails": "import sys\nsys.excepthook = lambda *_: [][0]\n1 / 0",
    "stdout_closed": "import sys\nprint('last')\nsys.stdout.close()",
    "stdout_none": "import sys\nsys.stdout = None\nprint('lost')",
    "descriptors_closed": "import os\nos.closerange(3, 256)\nprint('still here')\nexit(4)",
    "logging": "import logging\nlogging.warning('careful')",
    "seeded": "import random\nrandom.seed(1)\nprint(random.random())",
    "doctest": "'''\n>>> 1 + 1\n2\n'''\nimport doctest\nprint(doctest.testmod())",
    "own_source": "import inspect\nclass Thing:\n    pass\nprint(inspect.getsource(Thing))",
    "much_output": "for number in range(20000):\n    print(number)",
    "bom_and_crlf": "\ufeffprint('''é\r\n''')\r\n1 / 0\r\n",
}

JAVASCRIPT = {
    "empty": "",
    "exception": "function fail() {\n  null.x;\n}\nconsole.log('before');\nfail();\n",
    "thrown_string": "throw 'text';",
    "in_timer": "setTimeout(() => { throw new RangeError('late'); }, 1);",
    "rejection": "Promise.reject(new Error('nobody caught this'));",
    "handled": "process.on('uncaughtException', (e) => console.log(e.message));\nnull.x;",
    "syntax_error": "console.log('never');\nlet let = 1;\n",
    "cut_short": "function main() {\n",
    "exit_number": "setInterval(() => {}, 1000);\nprocess.exit(3);",
    "exit_code": "process.exitCode = 4;",
    "exit_wraps": "process.exit(-1);",
    "exit_listener": "process.on('exit', () => { console.log('bye'); process.exitCode = 5; });",
    "exit_listeners_removed": "process.removeAllListeners('exit');\nprocess.exitCode = 6;",
    "signal": "process.kill(process.pid, 'SIGTERM');\nsetTimeout(() => {}, 30000);",
    "much_output": "for (let number = 0; number < 20000; number++) console.log(number);",
    "sloppy_mode": "undeclared = 1;\nconsole.log(undeclared);\nreturn;",
    "dynamic_import": "import('node:path').then((path) => console.log(path.sep, typeof require));",
    "module_words": "// import export await\nconst await = 1;\nconsole.log(await, typeof module);",
    "shebang": "#!/usr/bin/env node\r\nconsole.log(`é\r\n`);\r\n",
    "bom": "\ufeffconsole.log('é');",
}

ES_MODULES = {
    "import": "import { sep } from 'node:path';\nconsole.log(sep, typeof require, this);",
    "export": "export const one = 1;\nconsole.log(one);",
    "await": "console.log(await Promise.resolve(1));",
    "meta": "console.log(import.meta.url === `file://${process.argv[1]}`);",
    "shebang": "#!/usr/bin/env node\nimport 'node:fs';\nprocess.exitCode = 3;",
    "exception": "import 'node:fs';\n\nnull.x;",
    "never_settles": "import 'node:fs';\nawait new Promise(() => {});",
}


def cases(snippets, suffix):
    programs = {path.stem: path.read_text() for path in sorted(PROGRAMS.glob(f"*{suffix}"))}
    assert not programs.keys() & snippets.keys()
    return [pytest.param(code, id=name) for name, code in {**snippets, **programs}.items()]


@pytest.fixture(params=["fork", "exec"])
def run(request, server):
    """Like server.run, once on each path."""

    def run_on_path(code, language="python", env=None, **fields):
        forcing = FORCE_EXEC[language] if request.param == "exec" else {}
        reply = server.run(code, language, env={**forcing, **(env or {})}, **fields)
        assert reply["usage"]["start"] == request.param, reply
        return reply

    return run_on_path


def outcome(stdout, stderr, exit_code, written):
    stderr = NODE_INTERNAL_FRAME.sub("", stderr)
    return {"stdout": stdout, "stderr": stderr, "exit_code": exit_code, "files": written}


def sandboxed(reply):
    return outcome(reply["stdout"], reply["stderr"], reply["exit_code"], artifacts(reply))


def plain(folder, name, code, uploads=None):
    """Runs the code outside Hutch, in a folder that then passes for /workspace."""
    inputs = {name: code, **(uploads or {})}
    for path, text in inputs.items():
        (folder / path).write_bytes(text.encode())
    ended = subprocess.run(
        [guest_python() if name.endswith(".py") else guest_node(), folder / name],
        cwd=folder,
        env={"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"},
        input=STDIN.encode(),
        capture_output=True,
        timeout=PATIENCE_S,
        start_new_session=True,
    )
    stdout, stderr = (
        stream.decode().replace(str(folder), "/workspace").replace("main.mjs", "main.js")
        for stream in (ended.stdout, ended.stderr)
    )
    written = {
        path.name: path.read_bytes()
        for path in folder.iterdir()
        if path.is_file() and path.name not in inputs
    }
    exit_code = ended.returncode if ended.returncode >= 0 else 128 - ended.returncode
    return outcome(stdout, stderr, exit_code, written)


@pytest.mark.parametrize("code", cases(PYTHON, ".py"))
def test_python_script(run, tmp_path, code):
    assert sandboxed(run(code, stdin=STDIN)) == plain(tmp_path, "main.py", code)


@pytest.mark.parametrize("code", cases(JAVASCRIPT, ".js"))
def test_commonjs_script(run, tmp_path, code):
    assert sandboxed(run(code, "javascript", stdin=STDIN)) == plain(tmp_path, "main.js", code)


@pytest.mark.parametrize("code", ES_MODULES.values(), ids=ES_MODULES)
def test_es_module_script(run, tmp_path, code):
    assert sandboxed(run(code, "javascript")) == plain(tmp_path, "main.mjs", code)


@pytest.mark.parametrize("name", ["random", "json", "re", "enum", "errno", "os"])
def test_an_upload_shadows_what_it_would_outside(server, tmp_path, name):
    code = f"import {name}\nprint(getattr({name}, 'UPLOADED', False))\n1 / 0"
    uploads = {f"{name}.py": "UPLOADED = True"}
    reply = server.run(code, files=files(uploads))
    assert sandboxed(reply) == plain(tmp_path, "main.py", code, uploads)
    assert reply["error"]["type"] == "ZeroDivisionError"


def test_shadows_do_not_break_an_async_call(server):
    code = "import json\nasync def main():\n    import selectors\n    return json.X + selectors.X"
    uploads = files({"json.py": "X = 1", "selectors.py": "X = 2"})
    assert server.call(code, files=uploads) == 3


def test_uploaded_modules_can_be_imported(run):
    uploads = files({"main.py": "X = 1", "package/helper.py": "X = 2"})
    code = (
        "import main as uploaded\nfrom package import helper\nmain = lambda: uploaded.X + helper.X"
    )
    assert run(code, arguments={}, files=uploads)["result"] == 3

    uploads = files({"main.js": "exports.x = 1", "data.json": "2"})
    code = "const main = () => require('./main').x + require('./data.json')"
    assert run(code, "javascript", arguments={}, files=uploads)["result"] == 3


@pytest.mark.parametrize("coding", ["latin-1", "gbk", "utf-8", "no-such-coding"])
def test_a_coding_line_does_not_garble_text(run, coding):
    reply = run(f"#!/usr/bin/python\n# -*- coding: {coding} -*-\nraise ValueError('é世界')")
    assert reply["error"]["message"] == "é世界"
    assert "line 3, in <module>\n    raise ValueError('é世界')\n" in reply["stderr"]
    assert reply["artifacts"] == []


def test_a_coding_line_applies_to_a_file(account):
    program = account.home / "latin.py"
    program.write_bytes("# coding: latin-1\r\nprint('é')\r\n".encode("latin-1"))
    assert account.hutch("run", program).stdout == "é\n"


def test_variables_reach_the_program_and_its_children(run):
    env = {"GREETING": "héllo"}
    python = "import os\nprint(os.environ['GREETING'])\nos.system('echo $GREETING')"
    assert run(python, env=env)["stdout"] == "héllo\nhéllo\n"
    javascript = """
        console.log(process.env.GREETING);
        require('child_process').execSync('echo $GREETING', {stdio: 'inherit'});
    """
    assert run(javascript, "javascript", env=env)["stdout"] == "héllo\nhéllo\n"


def test_the_time_zone_can_be_chosen(server):
    env = {"TZ": "Asia/Tokyo"}
    assert server.output("import time\nprint(time.localtime(0).tm_hour)", env=env) == "9\n"
    assert server.output("console.log(new Date(0).getHours())", "javascript", env=env) == "9\n"


def test_process_pools_work_in_a_call(run, tmp_path):
    code = (PROGRAMS / "process_pools.py").read_text()
    assert sandboxed(run(code, arguments={})) == plain(tmp_path, "main.py", code)


def test_exit_loses_none_of_nodes_output(run):
    reply = run("console.log('x'.repeat(300000)); process.exit(2)", "javascript")
    assert (len(reply["stdout"]), reply["exit_code"]) == (300001, 2)


def test_nodes_uptime_starts_with_the_fork(server):
    # The template's own age would put its start before that of the sandbox's process.
    code = """
        const fs = require('fs');
        const startTicks = fs.readFileSync('/proc/self/stat', 'utf8').split(') ')[1].split(' ')[19];
        const main = () => process.uptime() - (require('os').uptime() - startTicks / 100);
    """
    assert server.call(code, "javascript") < 0.05


@pytest.mark.parametrize("load", ["const axios = require('axios')", "import axios from 'axios'"])
def test_axios(run, load):
    code = f"""
        {load};
        async function main() {{
          const http = await import('node:http');
          const server = http.createServer((request, response) => request.pipe(response));
          await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
          const {{ data }} = await axios.post(`http://127.0.0.1:${{server.address().port}}`, [1]);
          server.close();
          return data;
        }}
    """
    reply = run(code, "javascript", arguments={})
    assert reply["result"] == [1], reply


PYTHON_RANDOMNESS = """
import multiprocessing, os, random, secrets, ssl, tempfile, uuid
values = {
    "random": random.random(),
    "new Random": random.Random().random(),
    "urandom": os.urandom(8).hex(),
    "secrets": secrets.token_hex(),
    "uuid4": uuid.uuid4().hex,
    "ssl": ssl.RAND_bytes(8).hex(),
    "tempfile": tempfile.mktemp(),
    "authkey": multiprocessing.current_process().authkey.hex(),
}
def main():
    return values
"""

NUMPY_RANDOMNESS = """
import numpy, pandas
values["numpy"] = numpy.random.random()
values["default_rng"] = numpy.random.default_rng().random()
values["sample"] = str(pandas.Series(range(1000)).sample(8).tolist())
"""

NODE_RANDOMNESS = """
const crypto = require('crypto');
const { once } = require('events');
const { Worker } = require('worker_threads');
const inWorker = "require('worker_threads').parentPort.postMessage(Math.random())";
const main = async () => ({
  random: Math.random(),
  context: require('vm').runInNewContext('Math.random()'),
  worker: (await once(new Worker(inWorker, { eval: true }), 'message'))[0],
  bytes: crypto.randomBytes(8).toString('hex'),
  pooledBytes: (await require('util').promisify(crypto.randomBytes)(8)).toString('hex'),
  int: crypto.randomInt(2 ** 47),
  uuid: crypto.randomUUID(),
  webUuid: crypto.webcrypto.randomUUID(),
  webValues: crypto.webcrypto.getRandomValues(new Uint32Array(2)).join(),
  key: crypto.createECDH('prime256v1').generateKeys('hex'),
  ...extra,
});
"""

RANDOMNESS = {
    "python": ("python", PYTHON_RANDOMNESS),
    "numpy": ("python", PYTHON_RANDOMNESS + NUMPY_RANDOMNESS),
    "matplotlib": ("python", PYTHON_RANDOMNESS + NUMPY_RANDOMNESS + "import matplotlib.pyplot"),
    "requests": ("python", PYTHON_RANDOMNESS + "import requests"),
    "node": ("javascript", NODE_RANDOMNESS + "const extra = {};"),
    "axios": (
        "javascript",
        NODE_RANDOMNESS + "const extra = { form: require('axios').toFormData({}).getBoundary() };",
    ),
}


@pytest.mark.parametrize(("language", "code"), RANDOMNESS.values(), ids=RANDOMNESS)
def test_every_generator_differs_between_forks(server, language, code):
    replies = [server.run(code, language, arguments={}) for _ in range(6)]
    assert {(reply["status"], reply["usage"]["start"]) for reply in replies} == {("ok", "fork")}
    for generator in replies[0]["result"]:
        values = [reply["result"][generator] for reply in replies]
        assert len(set(values)) == len(values), f"{generator} repeats: {json.dumps(values)}"
