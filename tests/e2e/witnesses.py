"""Clients that make random changes, remember what was acknowledged, and check that it still holds.

Each has a random source and names of its own, so each can run on a thread of its own.
"""

import collections
import functools
import http.client
import itertools
import time

from agents import MUTE_TOY, Run
from harness import files, wait_until
from images import Image, shell_layer
from sandboxes import ok

# Whatever a server that is being killed can do to a connection. A timeout is not among them.
HANG_UPS = (ConnectionError, http.client.HTTPException)


class Unacknowledged(Exception):
    pass


class Model:
    """The values that each thing may have. None is absence."""

    def __init__(self):
        self.possible = collections.defaultdict(lambda: {None})

    def change(self, thing, value, send):
        """Until it is acknowledged, the change may or may not have been made."""
        self.possible[thing] = self.possible[thing] | {value}
        reply = send()
        self.possible[thing] = {value}
        return reply

    def certain(self):
        return {
            thing: min(values)
            for thing, values in self.possible.items()
            if len(values) == 1 and None not in values
        }

    def check(self, found):
        """What is found must then stay so."""
        for thing in {*self.possible, *found}:
            possible = self.possible[thing]
            assert found.get(thing) in possible, f"{thing} is {found.get(thing)}, not {possible}"
        self.possible.clear()
        self.possible.update({thing: {value} for thing, value in found.items()})


class Client:
    def __init__(self, chance):
        self.chance = chance
        self.model = Model()
        self.server = None
        self.numbers = itertools.count()
        self.acknowledged = 0

    def ask(self, method, path, body=None):
        response = self.server.request(method, path, body)
        if response.status >= 300:
            assert response.status >= 404 and response.json["error"]["message"], response.body
            raise Unacknowledged
        self.acknowledged += 1
        return response.json

    def change(self, thing, value, *request):
        return self.model.change(thing, value, lambda: self.ask(*request))

    def new_name(self):
        return f"n{next(self.numbers)}"

    def pick(self):
        return self.chance.choice(sorted(self.model.certain()) or [None])

    def check(self):
        pass

    def clear(self):
        pass


class Functions(Client):
    CODE = {
        "python": "import time\ndef main(n, s):\n    time.sleep(s)\n    return 3 * n",
        "javascript": "async function main({n, s}) {\n"
        "  await new Promise((done) => setTimeout(done, 1000 * s));\n  return 3 * n;\n}",
    }

    def step(self):
        language, number = self.chance.choice(list(self.CODE)), self.chance.getrandbits(40)
        arguments = {"n": number, "s": self.chance.uniform(0, 0.05)}
        body = {"language": language, "code": self.CODE[language], "arguments": arguments}
        reply = self.ask("POST", "/v1/run", body)
        if reply["status"] != "ok":
            assert (reply["error"]["type"], reply["result"]) == ("sandbox_lost", None), reply
            self.acknowledged -= 1
            raise Unacknowledged
        assert reply["result"] == 3 * number, reply

    def check(self):
        self.step()


class Sandboxes(Client):
    """With their files and snapshots. There must be only one."""

    STATES = {"pause": "paused", "resume": "running", "stop": "stopped"}
    MOST = 3

    def __init__(self, chance):
        super().__init__(chance)
        self.snapshots = Model()
        self.contents = {}  # a Model for each sandbox and snapshot
        self.ids = {}

    def path(self, name, tail=""):
        return f"/v1/sandboxes/{self.ids[name]}{tail}"

    def inherit(self, name, source):
        self.contents[name] = Model()
        self.contents[name].possible.update(self.contents[source].possible if source else {})

    def create(self):
        name, source = self.new_name(), self.chance.choice([None, *self.snapshots.certain()])
        self.inherit(name, source)
        self.contents[name].possible["first"] = {name.encode()}
        body = {"labels": {"name": name}, "snapshot": source, "files": files({"first": name})}
        self.ids[name] = self.change(name, "running", "POST", "/v1/sandboxes", body)["id"]

    def write(self, name):
        file, content = self.chance.choice("ab"), self.chance.randbytes(8) * (1 << 15)
        path = self.path(name, f"/files?path={file}")
        self.contents[name].change(file, summary(content), lambda: self.ask("PUT", path, content))

    def snapshot(self, name):
        if len(kept := self.snapshots.certain()) >= self.MOST:
            path = f"/v1/snapshots/{min(kept)}"
            self.snapshots.change(min(kept), None, lambda: self.ask("DELETE", path))
            return
        copy, path = self.new_name(), self.path(name, "/snapshots")
        self.inherit(copy, name)
        self.snapshots.change(copy, "kept", lambda: self.ask("POST", path, {"name": copy}))

    def step(self):
        name, known = self.pick(), self.model.certain()
        verb = self.chance.choice([*self.STATES, "snapshot", "delete", *["write"] * 5])
        if len(known) < self.MOST:
            self.create()
        elif verb == "delete":
            self.change(name, None, "DELETE", self.path(name))
        elif verb == "snapshot":
            self.snapshot(name)
        elif verb == "write" and known[name] == "running":
            self.write(name)
        else:
            verb = verb if known[name] == "running" else "resume"
            self.change(name, self.STATES[verb], "POST", self.path(name, f"/{verb}"), {})

    def settled(self):
        listed = ok(self.server.get("/v1/sandboxes"))["sandboxes"]
        own = {each["labels"]["name"]: each for each in listed if "name" in each["labels"]}
        return all(each["state"] in self.STATES.values() for each in own.values()) and [own]

    def check_files(self, name):
        entries = ok(self.server.get(self.path(name, "/files/list?path=/workspace")))["entries"]
        self.contents[name].check(
            {
                file: summary(self.server.get(self.path(name, f"/files?path={file}")).body)
                for file in {entry["name"] for entry in entries} & {"a", "b", "first"}
            }
        )

    def check(self):
        (found,) = wait_until(self.settled, "no sandbox is starting or stopping")
        self.ids = {name: each["id"] for name, each in found.items()}
        self.model.check({name: each["state"] for name, each in found.items()})
        for name in found:
            self.change(name, "running", "POST", self.path(name, "/resume"), {})
            self.check_files(name)
        names = [each["name"] for each in ok(self.server.get("/v1/snapshots"))["snapshots"]]
        self.snapshots.check({name: "kept" for name in names if not name.startswith("agent-")})
        for name in self.snapshots.certain():
            self.ids[name] = self.ask("POST", "/v1/sandboxes", {"snapshot": name})["id"]
            self.check_files(name)
            self.ask("DELETE", self.path(name))

    def clear(self):
        for name in self.model.certain():
            self.change(name, None, "DELETE", self.path(name))
        for name in self.snapshots.certain():
            self.ask("DELETE", f"/v1/snapshots/{name}")
        self.snapshots = Model()


def summary(content):
    """Short enough for a message, and different for a file that is cut short or mixed."""
    return content if len(content) < 64 else (content[:8], content.count(content[:8]), len(content))


@functools.cache
def small_image():
    return Image(shell_layer(), env=["PATH=/bin"], compression="cat").archive()


class Environments(Client):
    """The value of each is "image", or the modules that it preloads."""

    PATH = "/v1/environments"

    def step(self):
        name, known = self.pick(), self.model.certain()
        if len(known) < 2 and self.chance.random() < 0.5:
            body = {"name": self.new_name()}
            self.change(body["name"], (), "POST", self.PATH, body)
        elif len(known) < 2:
            body = {"name": self.new_name(), **self.ask("POST", "/v1/uploads", small_image())}
            wanted = {field: body[field] for field in ("name", "upload")}
            self.change(body["name"], "image", "POST", self.PATH, wanted)
        elif known[name] == ():
            body = {"preload": {"python": ["csv"]}}
            self.change(name, ("csv",), "POST", f"{self.PATH}/{name}/add", body)
        else:
            self.change(name, None, "DELETE", f"{self.PATH}/{name}")

    def check(self):
        found = {
            each["name"]: "image" if each["image"] else tuple(each["preload"]["python"])
            for each in ok(self.server.get(self.PATH))["environments"]
            if each["name"] != "default"
        }
        self.model.check(found)
        for name in found:
            assert self.server.output("echo 1", "bash", environment=name) == "1\n"

    def clear(self):
        for name in self.model.certain():
            self.change(name, None, "DELETE", f"{self.PATH}/{name}")
        self.ask("POST", "/v1/prune", {})


class AgentRuns(Client):
    MISHAPS = {"interrupted", "sandbox_lost", "step_failed"}

    def __init__(self, chance):
        super().__init__(chance)
        self.results = {}
        self.is_installed = False

    def wait(self, name, run):
        result = self.ask("GET", f"/v1/agent-runs/{run}?wait=true")
        if result["status"] == "ok":
            assert result["output"] == f"{name}\n" and f"+{name}" in result["patch"], result
            self.is_installed = True
        else:
            assert result["error"]["type"] in self.MISHAPS, result
        assert self.results.setdefault(name, result) == result

    def step(self):
        name = self.new_name()
        body = {"recipe": MUTE_TOY, "task": f"echo {name} | tee made", "task_id": name}
        body["reinstall"] = self.chance.random() < 0.2
        self.wait(name, self.change(name, "kept", "POST", "/v1/agent-runs", body)["id"])

    def listed(self):
        runs = ok(self.server.get("/v1/agent-runs"))["runs"]
        return {each["task_id"]: Run(self.server, each["id"]) for each in runs}

    def check(self):
        found = self.listed()
        self.model.check(dict.fromkeys(found, "kept"))
        for name, run in found.items():
            self.wait(name, run.id)
        names = [each["name"] for each in ok(self.server.get("/v1/snapshots"))["snapshots"]]
        installations = sum(name.startswith("agent-") for name in names)
        assert self.is_installed <= installations <= 1, names
        for name in list(found)[2:]:
            self.change(name, None, "DELETE", found[name].path)

    def clear(self):
        for name, run in self.listed().items():
            self.change(name, None, "DELETE", run.path)


class Keys(Client):
    """The value of each is whether it is revoked, and its quota of runs."""

    PATH = "/v1/keys"

    def __init__(self, chance):
        super().__init__(chance)
        self.secrets = {}

    def step(self):
        name, known, quota = self.pick(), self.model.certain(), self.chance.randrange(1, 99)
        if len(known) < 3:
            body = {"name": (name := self.new_name()), "quotas": {"runs": quota}}
            self.secrets[name] = self.change(name, (False, quota), "POST", self.PATH, body)[
                "secret"
            ]
        elif known[name][0]:
            self.change(name, None, "DELETE", f"{self.PATH}/{name}")
        elif self.chance.random() < 0.5:
            body = {"quotas": {"runs": quota}}
            self.change(name, (False, quota), "PATCH", f"{self.PATH}/{name}", body)
        else:
            self.change(name, (True, known[name][1]), "POST", f"{self.PATH}/{name}/revoke", {})
        time.sleep(0.01)

    def check(self):
        keys = ok(self.server.get(self.PATH))["keys"][1:]
        self.model.check(
            {each["name"]: (each["state"] == "revoked", each["quotas"]["runs"]) for each in keys}
        )
        for name, secret in list(self.secrets.items()):
            (is_revoked, _) = self.model.certain().get(name, (True, None))
            response = self.server.get("/v1/key", {"Authorization": f"Bearer {secret}"})
            assert response.status == (401 if is_revoked else 200), name
            if is_revoked:
                del self.secrets[name]

    def clear(self):
        for name in self.model.certain():
            self.ask("POST", f"{self.PATH}/{name}/revoke", {})
            self.change(name, None, "DELETE", f"{self.PATH}/{name}")
