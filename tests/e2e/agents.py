"""Agent runs as the tests use them, and a toy agent whose task is a bash script."""

import contextlib
import json
import subprocess
import textwrap
import urllib.parse

from harness import read_events, wait_until
from sandboxes import EVENTS, ok

TOY = """\
install: echo installed > "$agent_dir/proof"
files:
  ${agent_dir}/ask.py: |
    import json, sys, urllib.request
    body = {"model": ${model:json}, "messages": [{"role": "user", "content": sys.argv[1]}]}
    request = urllib.request.Request(
        sys.argv[2] + "/chat/completions", json.dumps(body).encode(),
        {"Content-Type": "application/json"})
    print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
run: |
  ask() { python3 -I -S "$agent_dir/ask.py" "$1" "$model_url"; }
  source "$task_file"
"""
# The same installation, for servers that have no model.
MUTE_TOY = 'install: echo installed > "$agent_dir/proof"\nrun: source "$task_file"\n'
INSTALLING = ["prepare", "install", "keep"]
BUGGY = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\nassert add(2, 3) == 5\n",
}
FIX = "sed -i 's/a - b/a + b/' calc.py"
CHECK = "python3 -B test_calc.py"
AWKWARD_TEXT = (
    '--help it\'s "quoted" $(touch /tmp/hit) `touch /tmp/hit` ${task} $HOME \\n \\ %s !!\n'
    "\r\nEOF\n'; touch /tmp/hit; ' {{ 1 + 1 }} \t é 漢 \u2028 \x85 \x1b[0m 🙂 SESSION_END"
)


def git(folder, *arguments, **options):
    settings = ["-c", "user.name=Tester", "-c", "user.email=tester@localhost"]
    return subprocess.check_output(["git", "-C", folder, *settings, *arguments], **options).decode()


def make_project(folder, contents=BUGGY):
    folder.mkdir(parents=True)
    for name, content in contents.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "--quiet", "--message", "First")
    return folder


def upload(server, folder):
    packed = subprocess.check_output(["tar", "-C", folder, "-cf", "-", "."])
    return ok(server.post("/v1/uploads", packed), 201)["upload"]


def request_for(task, **fields):
    usual = {} if "agent" in fields else {"recipe": TOY}
    return {"task": task, **usual, **fields}


def finish(server, task, **fields):
    """Returns the run, once it has ended."""
    return ok(server.post("/v1/agent-runs?wait=true", request_for(task, **fields)), 201)


def step_names(run):
    return [step["name"] for step in run["steps"]]


def recipe(text):
    return textwrap.dedent(text).lstrip("\n")


class Run:
    def __init__(self, server, id):
        self.server, self.id = server, id
        self.path = f"/v1/agent-runs/{id}"

    @classmethod
    def start(cls, server, task, **fields):
        return cls(
            server, ok(server.post("/v1/agent-runs", request_for(task, **fields)), 201)["id"]
        )

    def get(self, tail="", **query):
        return self.server.get(f"{self.path}{tail}?{urllib.parse.urlencode(query)}")

    def read(self, tail, **query):
        response = self.get(tail, **query)
        assert response.status == 200, response.body
        return response.body

    def wait(self):
        return ok(self.get(wait="true"))

    def cancel(self):
        return ok(self.server.post(f"{self.path}/cancel", {}))

    def wait_for_output(self, text):
        wait_until(lambda: text in ok(self.get())["output"], f"the agent prints {text}")
        return self

    @property
    def trajectory(self):
        return [json.loads(line) for line in self.read("/trajectory").splitlines()]

    @contextlib.contextmanager
    def events(self, query=""):
        with self.server.open("GET", f"{self.path}/events{query}", None, EVENTS) as response:
            assert response.status == 200, response.read()
            yield read_events(response)
