"""Settings come from flags, then variables, then a YAML file."""

import pytest

from guests import Guest
from harness import b64
from host import cgroup_homes

SERVE = ["serve", "--listen", "127.0.0.1:0"]


@pytest.mark.parametrize(
    ("flag", "variable", "expected"), [(101, 102, "101"), (None, 102, "102"), (None, None, "103")]
)
def test_precedence(start_server, account, flag, variable, expected):
    config = account.write("hutch.yaml", "limits:\n  open_files: 103")
    variables = {"HUTCH_LIMITS_OPEN_FILES": variable}
    server = start_server(config=config, env=variables, limits_open_files=flag, warm=False)
    assert server.output("ulimit -n", "bash").strip() == expected


def test_yaml_file(start_server, account):
    text = """
        # A comment.
        listen: 127.0.0.1:0
        data_dir: data
        api_key: "from-the-file"
        allowed_hosts: [a.example, b.example]
        cgroups: off
        max_limits:
          memory_mb: 600
        ragflow:
          reply: text
          token: secret
    """
    config = account.write("hutch.yaml", text)
    server = start_server(config=config, listen=None, env={"HUTCH_API_KEY": None}, warm=False)
    server.key = "from-the-file"
    assert server.status()["enforcement"] == "soft"
    assert (account.home / "data/hutch.sock").is_socket()
    too_much = {"language": "bash", "code": "", "limits": {"memory_mb": 601}}
    assert server.post("/v1/run", too_much).status == 400
    headers = {"Host": "b.example", "Authorization": "Bearer secret"}
    assert (
        server.post("/run", {"code_b64": b64("main = lambda: 'a'")}, headers).json["stdout"] == "a"
    )


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("pool_sise: 1", "pool_sise"),
        ("limits:\n  speed: 1", "speed"),
        ("pool_size: many", "pool_size"),
        ("cgroups: sometimes", "require"),
        ("limits: [", "hutch.yaml"),
        ("limits: {memory_mb: 900}\nmax_limits: {memory_mb: 800}", "memory_mb"),
    ],
)
def test_bad_yaml_is_named(account, text, named):
    done = account.hutch(*SERVE, "--config", account.write("hutch.yaml", text))
    assert done.returncode == 2
    assert named in done.stderr


def test_missing_yaml_file_is_named(account):
    done = account.hutch(*SERVE, "--config", "absent.yaml")
    assert done.returncode == 2
    assert "absent.yaml" in done.stderr


def test_bad_variable_is_named(account):
    done = account.hutch(*SERVE, env={"HUTCH_CONCURRENCY": "0"})
    assert done.returncode == 2
    assert "HUTCH_CONCURRENCY" in done.stderr


def test_key_is_not_taken_from_the_command_line(account):
    assert account.hutch(*SERVE, "--api-key", "visible-in-ps").returncode == 2


def test_required_cgroups_are_had_or_nothing_runs(each_account, start_server):
    server = start_server(account=each_account, warm=False)
    available = server.status()["enforcement"] != "soft"
    server.stop()
    if available:
        with Guest.on(start_server(account=each_account, cgroups="require")).hold() as run:
            assert cgroup_homes(run.program)
    else:
        done = each_account.hutch(*SERVE, "--cgroups", "require")
        assert done.returncode != 0
        assert "cgroups" in done.stderr


def test_each_dialect_can_be_switched_off(server, start_server):
    paths = {
        "ragflow": "/run",
        "rock": "/apis/envs/sandbox/v1/execute",
        "dify": "/v1/sandbox/run",
        "sandboxfusion": "/run_code",
    }
    silent = start_server(warm=False, env={f"HUTCH_{name.upper()}_ENABLED": 0 for name in paths})
    for path in paths.values():
        assert server.post(path, {}).status != 404
        assert silent.post(path, {}).status == 404
    assert silent.output("echo on", "bash") == "on\n"
