"""ROCK's protocol: through its own SDK, and then what that never sends."""

import pytest

from harness import wait_until
from images import Image, shell_layer
from sandboxes import ok
from scenarios import playing, scenarios_of

PREFIX = "/apis/envs/sandbox/v1"
# Each of the SDK's defaults that names another host, or would install from one.
OFFLINE = {
    "ROCK_RTENV_PYTHON_V31114_INSTALL_CMD": "mkdir -p runtime-env/bin",
    "ROCK_RTENV_PYTHON_V31212_INSTALL_CMD": "mkdir -p runtime-env/bin",
    "ROCK_RTENV_NODE_V22180_INSTALL_CMD": "mkdir -p runtime-env/bin",
    "ROCK_MODEL_SERVICE_INSTALL_CMD": "true",
    "ROCK_AGENT_IFLOW_CLI_INSTALL_CMD": "false",
    "ROCK_PIP_INDEX_URL": "",
    "ROCK_DOCUUM_INSTALL_URL": "",
    "ROCK_ENVHUB_BASE_URL": "",
    "ROCK_OSS_ENABLE": "false",
    "ROCK_MONITOR_ENABLE": "false",
}


@pytest.fixture(scope="module")
def play(server, tmp_path_factory):
    variables = OFFLINE | {"ROCK_BASE_URL": server.url, "HUTCH_API_KEY": server.key}
    with playing("rock", "rock_sdk", tmp_path_factory.mktemp("rock"), variables) as function:
        yield function


@pytest.mark.parametrize("scenario", scenarios_of("rock_sdk"))
def test_sdk(play, scenario):
    play(scenario)


def call(server, route, **body):
    return ok(server.post(f"{PREFIX}/{route}", body))


def result(server, route, **body):
    reply = call(server, route, **body)
    assert reply["status"] == "Success", reply
    return reply["result"]


def start(server, **body):
    return result(server, "start_async", **{"image": "python:3.11", **body})["sandbox_id"]


@pytest.fixture(scope="module")
def box(server):
    made = start(server)
    yield made
    result(server, "stop", sandbox_id=made)


def test_the_key_goes_in_any_of_three_headers(server, box):
    def status(**headers):
        path = f"{PREFIX}/get_status?sandbox_id={box}"
        response = server.get(path, {"Authorization": None, **headers})
        return response.status, response.json["status"]

    for name, prefix in (
        ("Authorization", "Bearer "),
        ("XRL-Authorization", "Bearer "),
        ("X-API-Key", ""),
    ):
        assert status(**{name: prefix + server.key}) == (200, "Success")
        assert status(**{name: prefix + "wrong"}) == (401, "Failed")
    assert status() == (401, "Failed")


@pytest.mark.parametrize(
    ("route", "body", "fault"),
    [
        ("execute", {}, "body.command: is missing"),
        ("execute", {"command": []}, "body.command: must name a program"),
        ("execute", {"command": ["a\0b"]}, "body.command: must be an array of strings"),
        ("execute", {"command": ["id"], "env": {"A": 1}}, "body.env: "),
        ("execute", {"command": ["id"], "timeout": -1}, "body.timeout: must be a number"),
        ("run_in_session", {"command": "id", "check": "maybe"}, "body.check: must be raise"),
        ("run_in_session", {"command": "vi", "is_interactive_command": True}, "no terminal"),
        ("read_file", {"path": "/a", "encoding": "cp037"}, "body.encoding: must be utf-8"),
        ("write_file", {"path": "/a", "content": 5}, "body.content: must be"),
        ("stop", {"sandbox_id": None}, "body.sandbox_id: is missing"),
    ],
)
def test_an_invalid_request_names_its_field(server, box, route, body, fault):
    reply = call(server, route, **{"sandbox_id": box, **body})
    assert (reply["status"], reply["message"], reply["result"]) == (
        "Failed",
        "invalid parameter",
        None,
    )
    assert fault in reply["error"]


def test_other_faults_come_in_the_envelope_too(server):
    assert "not valid JSON" in ok(server.post(f"{PREFIX}/execute", b'{"a'))["error"]
    assert ok(server.get(f"{PREFIX}/get_sandbox_statistics"), 404)["status"] == "Failed"
    assert ok(server.get(f"{PREFIX}/execute"), 405)["status"] == "Failed"
    unknown = call(server, "execute", sandbox_id="nothing", command=["id"])
    assert (unknown["result"]["code"], unknown["error"]) == (4000, "Sandbox nothing not found")


def test_a_session_outlives_a_timeout(server, box):
    target = {"sandbox_id": box, "session": "slow"}
    result(server, "create_session", **target)
    result(server, "run_in_session", command="A=kept", **target)
    late = call(server, "run_in_session", command="sleep 600", timeout=0.1, **target)
    assert late["error"].startswith("timeout after 0.1 seconds")
    assert result(server, "run_in_session", command="echo $A", **target)["output"] == "kept"


def test_shell_and_check(server, box):
    reply = call(
        server, "execute", sandbox_id=box, command="echo $0; false", shell=True, check=True
    )
    assert (reply["status"], reply["result"]["stdout"]) == ("Failed", "/bin/sh\n")


def test_a_faulty_upload_leaves_the_old_file(server, box):
    def upload(*parts, end=b"--b--\r\n", kind="multipart/form-data; boundary=b"):
        head = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'
        body = "".join(head.format(*part) for part in parts).encode() + end
        return ok(server.post(f"{PREFIX}/upload", body, {"Content-Type": kind}))["error"]

    target = [("sandbox_id", box), ("target_path", "/kept")]
    assert upload(*target, ("file", "old")) is None
    assert "cut short" in upload(*target, ("file", "new" * 100_000), end=b"")
    assert "no part named file" in upload(*target)
    assert "and then one file" in upload(("file", "new"), *target)
    assert "and then one file" in upload(*target, ("file", "new"), ("file", "newer"))
    assert "multipart/form-data" in upload(*target, ("file", "new"), kind="text/plain")
    assert result(server, "read_file", sandbox_id=box, path="/kept") == {"content": "old"}


@pytest.mark.slow
def test_an_idle_sandbox_is_stopped_and_later_deleted(server):
    def state():
        response = server.get(f"/v1/sandboxes/{made}")
        return response.json["state"] if response.status == 200 else None

    made = start(server, auto_clear_time_minutes=0.01, auto_delete_seconds=600)
    wait_until(lambda: state() == "stopped", "it is stopped")
    assert ok(server.get(f"/v1/sandboxes/{made}"))["stopped_ttl_s"] == 600
    server.post(f"/v1/sandboxes/{made}/extend", {"stopped_ttl_s": 0.1})
    wait_until(lambda: state() is None, "it is deleted")


def test_images_map_to_environments_and_ids_outlive_the_server(operator, start_server):
    operator.create("tiny", Image(shell_layer()).archive())
    options = {"account": operator, "warm": False, "rock_images": "my.registry/swe:1 = tiny"}
    server = start_server(**options)
    for image in "my.registry/swe:1", "tiny":
        shown = ok(server.get(f"/v1/sandboxes/{start(server, image=image)}"))
        assert (shown["environment"], shown["labels"]) == ("tiny", {"rock.image": image})
    start(server, image="tiny", sandbox_id="mine")
    result(server, "write_file", sandbox_id="mine", path="/note", content="kept")
    server.stop()
    server = start_server(**options)
    path = f"{PREFIX}/get_status?sandbox_id=mine"
    wait_until(lambda: ok(server.get(path))["result"]["is_alive"], "it is back")
    assert result(server, "read_file", sandbox_id="mine", path="/note") == {"content": "kept"}


def test_a_malformed_image_map_stops_the_server(account):
    done = account.hutch("serve", "--listen", "127.0.0.1:0", "--rock-images", "python:3.11")
    assert done.returncode != 0 and "python:3.11=default" in done.stderr
