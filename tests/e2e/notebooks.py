"""A long-lived sandbox, as the tests of its contexts use it."""

import contextlib
import textwrap

import pytest

from harness import read_events, wait_until
from sandboxes import Sandbox, ok

# Any variable that an interpreter reads as it starts rules a fork out.
EXEC_ENV = {"TZ": "UTC"}


class Notebook(Sandbox):
    def create(self, **fields):
        return Context(self, ok(self.post("/contexts", fields), 201)["name"])

    def listed(self):
        return ok(self.get("/contexts"))["contexts"]

    def context(self, name="main", language="python"):
        """One that its first cell will create."""
        return Context(self, name, language)


class Context:
    def __init__(self, notebook, name, language=None):
        self.notebook = notebook
        self.name = name
        self.path = f"{notebook.path}/contexts/{name}"
        self.fields = {"language": language} if language else {}

    def post(self, action, body=None):
        return self.notebook.server.post(f"{self.path}/{action}", body)

    def send(self, code, **fields):
        """Returns the reply. The code is sent as it is."""
        response = self.post("run", {"code": code, **self.fields, **fields})
        assert response.status == 200, response.body
        return response.json

    def run(self, code, **fields):
        return self.send(textwrap.dedent(code).lstrip("\n"), **fields)

    def ok(self, code, **fields):
        reply = self.run(code, **fields)
        assert reply["status"] == "ok", reply
        return reply

    def value(self, code, **fields):
        return self.ok(code, **fields)["result"]

    def branch(self, **fields):
        response = self.post("branch", fields)
        assert response.status == 201, response.body
        return Context(self.notebook, response.json["name"])

    def status(self):
        return self.notebook.server.get(self.path).json

    def wait_for(self, **wanted):
        wait_until(lambda: wanted.items() <= self.status().items(), f"the context has {wanted}")

    @contextlib.contextmanager
    def stream(self, code, **fields):
        """Yields a cell's events. Leaving the block hangs up."""
        body = {"code": textwrap.dedent(code), **self.fields, **fields}
        headers = {"Accept": "text/event-stream"}
        with self.notebook.server.open("POST", f"{self.path}/run", body, headers) as response:
            assert response.status == 200, response.read()
            yield read_events(response)


@pytest.fixture
def notebook(server):
    with Notebook(server) as made:
        yield made


@pytest.fixture
def python(notebook):
    return notebook.context()


@pytest.fixture
def javascript(notebook):
    return notebook.context("js", "javascript")


@pytest.fixture(params=["python", "javascript"])
def either(request, notebook):
    return notebook.context(language=request.param)
