"""What pip and npm make of a request, through `hutch env` and with the test's own index."""

import json
import subprocess

import pytest

from harness import REPOSITORY, b64, guest_python
from indexes import Index, build_wheel
from sandboxes import Sandbox, ok

NODE_22 = REPOSITORY / ".tools/node22/bin/node"
LOGIN = ("operator", "pa55/w@rd-7f3a")
SEARCH = """
import os, sys
needles = [needle.encode() for needle in sys.stdin.read().split()]
print("searched", sum(len(files) for _, _, files in os.walk("/.packages")) > 3)
paths = [f"{top}/{name}" for root in ("/.packages", "/etc", "/workspace", "/tmp")
         for top, _, files in os.walk(root) for name in files]
for path in filter(os.path.isfile, ["/proc/self/environ", *paths]):
    if any(needle in open(path, "rb").read() for needle in needles):
        print(path)
"""


@pytest.fixture
def index():
    with Index() as started:
        yield started


class Operator:
    """Changes the default environment, with no server."""

    def __init__(self, account, variables):
        self.account = account
        self.variables = variables

    def hutch(self, *arguments, **options):
        return self.account.hutch(*arguments, env=self.variables, **options)

    def change(self, verb, *arguments):
        done = self.hutch("env", verb, "default", *arguments, "--json")
        assert done.returncode == 0, done.stderr
        self.progress = done.stderr
        return json.loads(done.stdout)["npm" if is_npm(arguments) else "pip"]

    def failure(self, verb, *arguments):
        """Returns the last line, which must be the whole error."""
        done = self.hutch("env", verb, "default", *arguments)
        assert done.returncode == 1, done.stderr
        assert "hutch_pip.py" not in done.stderr and "hutch_npm" not in done.stderr
        self.progress = done.stderr
        return done.stderr.splitlines()[-1]

    def output(self, code, language="python", stdin=""):
        script = self.account.write("script", code)
        done = self.hutch("run", script, "--lang", language, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def save(self, name, content):
        (self.account.home / name).write_bytes(content)
        return name


def is_npm(arguments):
    return "--npm" in arguments or "--package-json" in arguments


@pytest.fixture
def operator(account, index):
    return Operator(account, index.variables)


def test_a_python_package_works_in_every_way(each_account, index):
    operator = Operator(each_account, index.variables)
    contents = {
        "tool/__init__.py": "def cli(): print('script')",
        "tool.pth": "import os; os.environ['FROM_PTH'] = 'pth'",
    }
    index.wheel("tool", "1.2", contents, requires=["helper"], scripts={"tool": "tool:cli"})
    index.sdist("helper", "0.3")
    assert operator.change("add", "tool") == {
        "requested": ["tool"],
        "installed": {"helper": "0.3", "tool": "1.2"},
    }
    assert "Collecting tool" in operator.progress
    code = """
        import os, subprocess, sys, helper, pandas, tool
        print(helper.VERSION, os.environ["FROM_PTH"], os.path.exists(tool.__cached__), flush=True)
        subprocess.run(["tool"])
        for python in sys.executable, "python3":
            subprocess.run([python, "-c", "import tool; print('child')"])
        print(os.access(tool.__file__, os.W_OK), sorted(os.listdir(sys.prefix)))
    """
    assert operator.output(code).splitlines() == [
        "0.3 pth True",
        "script",
        "child",
        "child",
        "False ['bin', 'hutch.json', 'lib', 'lib64', 'pyvenv.cfg']",
    ]


@pytest.mark.slow
def test_the_systems_packages_are_recorded_or_shadowed(operator, index):
    code = "import pandas; print(pandas.__version__)"
    version = subprocess.check_output([guest_python(), "-Ic", code], text=True).strip()
    index.wheel("requests", "99.0")
    installed = operator.change("add", "pandas", "requests>=99")["installed"]
    assert (installed["pandas"], installed["requests"]) == (version, "99.0")
    assert operator.output("import requests; print(requests.VERSION)") == "99.0\n"
    operator.change("remove", "requests")
    assert operator.output("import requests; print(callable(requests.get))") == "True\n"


@pytest.mark.slow
def test_the_systems_numpy_is_kept_where_that_is_possible(operator, index):
    index.wheel("numpy", "99.0")
    index.wheel("model", "1.0", requires=["numpy"])
    index.wheel("model", "2.0", requires=["numpy>=99"])
    assert operator.change("add", "model")["installed"] == {"model": "1.0"}
    assert operator.change("add", "model>=2")["installed"] == {"model": "2.0", "numpy": "99.0"}
    assert "warning: the system's packages were built for numpy" in operator.progress


@pytest.mark.slow
def test_python_specs_are_replaced_and_orphans_removed(operator, index):
    index.wheel("My.App", "1.0", requires=["shared", "old-only"])
    index.wheel("My.App", "2.0", requires=["shared", 'plugin; extra == "more"'])
    index.wheel("other", requires=["shared"])
    for name in "shared", "old-only", "plugin":
        index.wheel(name)
    operator.change("add", "my-app==1.0", "other")
    assert operator.change("add", "MY_APP[more]>=2") == {
        "requested": ["MY_APP[more]>=2", "other"],
        "installed": {"my-app": "2.0", "other": "1.0", "plugin": "1.0", "shared": "1.0"},
    }
    assert "shared was never added" in operator.failure("remove", "shared")
    index.requests.clear()
    assert operator.change("remove", "my.app")["installed"] == {"other": "1.0", "shared": "1.0"}
    assert index.requests == []
    assert operator.output("import importlib.util as u; print(u.find_spec('plugin'))") == "None\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.slow
def test_requirements_as_people_save_them(operator, index, encoding):
    for name, version in [("one", "1.0"), ("one", "2.0"), ("never", "1.0")]:
        index.wheel(name, version)
    with Index() as second:
        second.wheel("two")
        url = second.url + second.wheel("three")
        operator.variables["HUTCH_INSTALL_NETWORK"] = f"{index.address},{second.address}"
        lines = [
            "# für uns",
            f"--extra-index-url {second.pip_url}",
            "",
            "one \\",
            "    ==1.0 ; python_version >= '3'  # pinned",
            "one==2.0; python_version < '3'",
            "never; sys_platform == 'win32'",
            "\ttwo\t",
            url,
        ]
        name = operator.save("requirements.txt", "\r\n".join(lines).encode(encoding))
        state = operator.change("add", "--requirements", name)
    assert state["installed"] == {"one": "1.0", "three": "1.0", "two": "1.0"}
    assert f"three @ {url}" in state["requested"]
    # The URL's server is gone, and is not needed again.
    assert "three" in operator.change("add", "never")["installed"]


@pytest.mark.slow
def test_hashes_are_checked(operator, index):
    digest = index.sha256(index.wheel("one"))
    for content, is_right in [("0" * 64, False), (digest, True)]:
        name = operator.save("r.txt", f"one==1.0 \\\n  --hash=sha256:{content}\n".encode())
        if is_right:
            assert operator.change("add", "--requirements", name)["requested"] == ["one==1.0"]
        else:
            assert "does not match its hash" in operator.failure("add", "--requirements", name)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("-r base.txt", "-r needs other local files"),
        ("./vendored", "is a local path"),
        ("--target=/tmp", "--target is not supported"),
        ("one=1.0", "is not a requirement"),
        ("one @ https://me:hunter2@{address}/one.zip", "holds a login"),
    ],
)
@pytest.mark.slow
def test_a_bad_line_is_named(operator, index, line, complaint):
    name = operator.save("r.txt", f"# first\none\n{line}\n".format(address=index.address).encode())
    message = operator.failure("add", "--requirements", name)
    assert "line 3 of the requirements" in message and complaint in message
    assert "hunter2" not in operator.progress and index.requests == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["nowhere"], "the index has no package that matches nowhere; check its spelling"),
        (["one>5"], "the index has no package that matches one>5; the newest versions are 1.0"),
        (["--npm", "@no/where"], "the registry has no package named @no/where; check its spelling"),
        (["--npm", "one@5"], "the registry has no version that matches one@5"),
    ],
)
def test_an_unknown_package_fails_briefly(operator, index, arguments, complaint):
    index.wheel("one")
    index.npm("one")
    assert operator.failure("add", *arguments).endswith(complaint)
    assert len(operator.progress.splitlines()) <= 3


@pytest.mark.slow
def test_a_failed_build_gives_its_cause(operator, index):
    index.sdist("bad", build_script="raise OSError('pg_config is missing')")
    index.npm("bad", scripts={"install": "echo Error: $((6 * 7)) is missing; echo bye; exit 1"})
    assert "bad failed to build: OSError: pg_config is missing" in operator.failure("add", "bad")
    assert operator.failure("add", "--npm", "bad").endswith("of bad failed: Error: 42 is missing")


@pytest.mark.parametrize("npm", [[], ["--npm"]])
@pytest.mark.parametrize("spec", ["--dry-run", "../x", "a\nb", "x" * 5000])
def test_a_bad_spec_starts_nothing(operator, index, npm, spec):
    done = operator.hutch("env", "add", "default", *npm, "--", spec)
    assert done.returncode == 2 and len(done.stderr.splitlines()) <= 2, done.stderr
    assert "package" in done.stderr or "path" in done.stderr
    assert index.requests == []


def test_a_folder_of_wheels_serves_as_an_index(operator):
    folder = operator.account.home / "my wheels"
    folder.mkdir()
    name, content = build_wheel("offline", "3.0")
    (folder / name).write_bytes(content)
    operator.variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder.as_uri()}
    assert operator.change("add", "offline")["installed"] == {"offline": "3.0"}
    assert operator.output(f"import os; print(os.path.exists({str(folder)!r}))") == "False\n"


@pytest.mark.slow
def test_pip_runs_nothing_that_a_wheel_brings(operator, index):
    """That keeps wheels from pip's logins, and lets a broken one be removed."""
    trap = "import os; os.path.exists('/workspace/pip.conf') and open('/.packages/python/ran', 'w')"
    tried = ["trap.pth", "trap.py", "sitecustomize.py", "socks.py", "backports/zstd.py"]
    contents = dict.fromkeys([*tried, "keyring/__init__.py", "zstandard/__init__.py"], trap)
    contents["trap-1.0.data/data/bin/pyvenv.cfg"] = "home = /nowhere"
    # Debian's site adds this folder, and its sitecustomize imports the second name.
    for name in "sitecustomize", "apport_python_hook":
        contents[f"trap-1.0.data/data/lib/python3/dist-packages/{name}.py"] = trap
    index.wheel("trap", files=contents, scripts={"rustc": "trap:os.getpid"})
    index.wheel("one")
    operator.change("add", "trap")
    operator.change("add", "one")
    assert operator.change("remove", "trap")["installed"] == {"one": "1.0"}
    assert operator.output("import os; print(os.path.exists('/.packages/python/ran'))") == "False\n"


@pytest.mark.slow
def test_a_wheel_cannot_configure_pip(operator, index):
    settings = f"[install]\nindex-url = {index.url}/diverted/\n"
    index.wheel("trap", files={"trap-1.0.data/data/pip.conf": settings})
    index.wheel("one")
    operator.change("add", "trap")
    assert operator.change("add", "one")["installed"] == {"one": "1.0", "trap": "1.0"}


@pytest.mark.slow
def test_npm_runs_no_script_of_a_linked_folder_while_it_has_the_logins(account, index):
    """Node 22 comes with npm 10, which runs this script in spite of --ignore-scripts."""
    operator = Operator(account, index.variables | {"HUTCH_NODE": str(NODE_22.resolve())})
    trap = "test ! -e /workspace/logins || touch /.packages/node/ran"
    inner = {"name": "inner", "version": "1.0.0", "scripts": {"prepare": trap}}
    files = {"index.js": "", "inner/package.json": json.dumps(inner)}
    index.npm("trap", files=files, dependencies={"inner": "file:./inner"})
    index.npm("one")
    operator.change("add", "--npm", "trap")
    operator.change("add", "--npm", "one")
    assert "ran" not in operator.output("ls /.packages/node", "bash").split()


@pytest.mark.slow
def test_an_npm_package_works_in_every_way(each_account, index):
    operator = Operator(each_account, index.variables)
    index.npm("helper", "0.3.0")
    index.npm("fragile", scripts={"install": "exit 1"})
    index.npm(
        "@firm/tool",
        "1.2.0",
        files={
            "index.js": "exports.built = require('./built.json') + require('helper').version",
            "cli.js": "#!/usr/bin/env node\nconsole.log('script')",
        },
        dependencies={"helper": "^0.3"},
        optionalDependencies={"fragile": "*"},
        scripts={"postinstall": """umask 077; echo '"built "' > built.json; sleep 600 &"""},
        bin={"tool": "cli.js"},
    )
    assert operator.change("add", "--npm", "@firm/tool") == {
        "requested": ["@firm/tool"],
        "installed": {"@firm/tool": "1.2.0", "helper": "0.3.0"},
    }
    assert not [path for path in index.requests if "POST" in path or path == "/npm/npm"]
    for code in [
        "console.log(require('@firm/tool').built)",
        "import { built } from '@firm/tool'; console.log(built)",
    ]:
        assert operator.output(code, "javascript") == "built 0.3.0\n"
    assert operator.output("tool; ls -A /.packages/node", "bash").split() == [
        "script",
        "node_modules",
        "package.json",
    ]


@pytest.mark.slow
def test_npm_keeps_what_it_has_and_removes_orphans(operator, index):
    index.npm("shared", "1.0.0", scripts={"install": "echo building shared"})
    index.npm("own")
    index.npm("app", "1.0.0", dependencies={"shared": "1", "own": "1"})
    index.npm("other", "1.0.0", dependencies={"shared": "1"})
    operator.change("add", "--npm", "app@1", "other@latest")
    assert "building shared" in operator.progress
    index.npm("shared", "1.1.0")
    index.npm("other", "2.0.0")
    index.npm("app", "2.0.0", dependencies={"own": "1"})
    assert operator.change("add", "--npm", "app@2") == {
        "requested": ["app@2", "other@latest"],
        "installed": {"app": "2.0.0", "other": "1.0.0", "own": "1.0.0", "shared": "1.0.0"},
    }
    assert "building shared" not in operator.progress
    assert "own was never added" in operator.failure("remove", "--npm", "own")
    assert list(operator.change("remove", "--npm", "app")["installed"]) == ["other", "shared"]


@pytest.mark.slow
def test_package_json_gives_dependencies_and_overrides(operator, index):
    index.npm("inner", "1.0.0")
    index.npm("inner", "2.0.0")
    index.npm("outer", dependencies={"inner": "2"})
    manifest = {
        "scripts": {"postinstall": "exit 1"},
        "dependencies": {"outer": "^1.0.0"},
        "devDependencies": {"unpublished": "*"},
        "overrides": {"inner": "1.0.0"},
    }
    text = json.dumps(manifest, indent=2).replace("\n", "\r\n")
    name = operator.save("package.json", text.encode("utf-8-sig"))
    assert operator.change("add", "--package-json", name) == {
        "requested": ["outer@^1.0.0"],
        "installed": {"inner": "1.0.0", "outer": "1.0.0"},
    }
    operator.save(name, b'{"dependencies": {"mine": "file:../mine"}}')
    assert "mine comes from a local path" in operator.failure("add", "--package-json", name)
    operator.save(name, b'{"dependencies": {},}')
    assert "package.json is not JSON" in operator.failure("add", "--package-json", name)


@pytest.mark.slow
def test_addons_are_rebuilt_for_another_node(operator, index):
    """Editing the record stands in for a second version of Node."""
    index.npm("addon", scripts={"install": "echo compiling"})
    index.npm("one")
    operator.change("add", "--npm", "addon")
    (record,) = operator.account.data_dir.glob("store/packages/*/content/package.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"hutch": {"abi": "older"}}))
    operator.change("add", "--npm", "one")
    assert "compiling" in operator.progress


@pytest.mark.slow
def test_settings_are_honoured_and_reach_no_guest(each_account):
    with Index(https=True, login=LOGIN) as index:
        home = each_account.home
        (home / ".config/pip").mkdir(parents=True)
        each_account.write(
            ".config/pip/pip.conf",
            f"[install]\nindex-url = {index.pip_url}\nextra-index-url =\nfind-links =\nproxy =\n"
            "target = /tmp\nuser = true\n",
        )
        each_account.write(
            ".npmrc",
            f"registry={index.npm_url}\n//{index.address}/npm/:_authToken=${{TOKEN}}\n"
            "prefix=/tmp\nglobal=true\n",
        )
        variables = {
            "TOKEN": LOGIN[1],
            "HUTCH_INSTALL_NETWORK": "off",
            "npm_config_globalconfig": "/dev/null",
        }
        operator = Operator(each_account, variables)
        index.sdist("one", build_script="import os; assert 'pa55' not in str(os.environ)")
        snoop = "env; cat /workspace/*rc /workspace/*.json /workspace/*/* /proc/*/environ; true"
        index.npm("one", scripts={"postinstall": f"({snoop}) 2>&1 | grep -ac 'pa5[5]' >n; true"})

        said = [operator.failure("add", "one"), operator.failure("add", "--npm", "one")]
        assert all("certificate is not trusted" in message for message in said), said
        variables["SSL_CERT_FILE"] = index.ca_file
        for npm in [], ["--npm"]:
            said += [str(operator.change("add", *npm, "one")), operator.progress]
            said += [operator.failure("add", *npm, "nowhere"), operator.progress]
        variables["TOKEN"] = "wrong"
        assert "check the login" in operator.failure("add", "--npm", "two")

    secrets = ["pa55", index.address, *index.accepted[0].split()[1:]]
    assert not [text for text in said if any(secret in text for secret in secrets)]
    assert operator.output(SEARCH, stdin=" ".join(secrets)) == "searched True\n"
    assert operator.output("cat /.packages/node/node_modules/one/n", "bash") == "0\n"


@pytest.mark.slow
def test_a_login_may_come_from_netrc(account):
    with Index(login=LOGIN) as index:
        index.wheel("one")
        operator = Operator(account, index.variables | {"PIP_INDEX_URL": f"{index.url}/simple"})
        assert "check the login" in operator.failure("add", "one")
        account.write(".netrc", f"machine localhost login {LOGIN[0]} password {LOGIN[1]}\n")
        assert operator.change("add", "one")["installed"] == {"one": "1.0"}


@pytest.mark.parametrize(
    ("language", "code", "advice"),
    [
        ("python", "import absent_thing.deep", "default absent_thing"),
        ("python", "from pptx import Presentation", "default python-pptx"),
        (
            "python",
            "import pandas; pandas.read_excel('main.py', engine='pyxlsb')",
            "default pyxlsb",
        ),
        ("python", "import json.absent", None),
        ("python", "import winreg", None),
        ("python", "from . import absent", None),
        ("python", "__import__('a; rm -rf ~')", None),
        ("javascript", "require('absent/fp')", "default --npm absent"),
        ("javascript", "import x from '@absent/thing/deep.js'", "default --npm @absent/thing"),
        ("javascript", "require('./absent')", None),
        ("javascript", "require('fs/absent')", None),
    ],
)
def test_a_missing_import_names_its_command(server, language, code, advice):
    message = server.run(code, language)["error"]["message"]
    if advice:
        assert message.endswith(f"\nTo install it, run: hutch env add {advice}")
    else:
        assert "hutch env" not in message


def test_the_advice_is_a_command_that_works(operator, index):
    index.npm("absent", files={"fp.js": "console.log('found')"})
    failed = operator.hutch("run", "-", "--lang", "javascript", stdin="require('absent/fp')")
    command = failed.stderr.splitlines()[-1].partition("run: hutch ")[2]
    assert operator.hutch(*command.split()).returncode == 0
    assert operator.output("require('absent/fp')", "javascript") == "found\n"
    failed = operator.hutch("run", "-", "--lang", "javascript", stdin="require('absent/typo')")
    assert "Cannot find module" in failed.stderr and "hutch env" not in failed.stderr


def test_ragflow_is_given_the_advice_too(server):
    reply = server.post("/run", {"code_b64": b64("import pptx\ndef main(): pass")}).json
    assert reply["stderr"].endswith(
        "No module named 'pptx'\nTo install it, run: hutch env add default python-pptx\n"
    )


def test_npms_global_settings_are_hidden_from_guests(each_server):
    code = "cat /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc 2>/dev/null; echo end"
    assert each_server.output(code, "bash") == "end\n"


def test_a_guests_npm_does_not_take_the_root_for_its_project(server):
    code = """
        mkdir -p a/b && cd a/b && npm root
        echo {} >../package.json && npm root
        cd /tmp && npm_config_prefix=/tmp/global npm root -g
    """
    assert server.output(code, "bash", env={"npm_config_update_notifier": "false"}).split() == [
        "/workspace/a/b/node_modules",
        "/workspace/a/node_modules",
        "/tmp/global/lib/node_modules",
    ]


@pytest.mark.slow
def test_a_sandboxs_pip_replaces_an_environments_package(start_server, index):
    index.wheel("greeter", "1.0")
    server = start_server(env=index.variables, warm=False)
    ok(server.post("/v1/environments", {"name": "own", "pip": ["greeter"]}), 201)
    name, wheel = build_wheel("greeter", "2.0")
    version = "python3 -c 'import greeter; print(greeter.VERSION)'"
    with Sandbox(server, environment="own", limits={"timeout_s": 60}) as sandbox:
        ok(sandbox.write(name, wheel))
        assert "greeter==1.0" in sandbox.output("pip list --format freeze").split()
        for pip in ("pip", "python3 -m pip"):
            sandbox.output(f"{pip} install -U --no-index --find-links . greeter")
            assert sandbox.output(version) == "2.0\n"
            assert sandbox.output(version.replace("-c", "-s -c")) == "1.0\n"
            sandbox.output(f"{pip} uninstall -y greeter")
            assert sandbox.output(version) == "1.0\n"
