"""The unmodified rl-rock SDK."""

import asyncio
import contextlib
import hashlib
import json
import os
import random
import tempfile
from pathlib import Path

from rock.actions import (
    BashAction,
    CloseSessionRequest,
    Command,
    CreateBashSessionRequest,
    ReadFileRequest,
)
from rock.actions.sandbox.request import ChmodRequest, ChownRequest
from rock.sdk.common.exceptions import BadRequestRockError
from rock.sdk.sandbox.agent.rock_agent import RockAgentConfig
from rock.sdk.sandbox.client import Sandbox, SandboxGroup
from rock.sdk.sandbox.config import SandboxConfig, SandboxGroupConfig

HEADERS = {"Authorization": f"Bearer {os.environ['HUTCH_API_KEY']}"}
AWKWARD = 'it\'s "$(touch /tmp/injected)" `id` !x\nSESSION_END é'


def unstarted(**settings):
    return Sandbox(SandboxConfig(**{"extra_headers": HEADERS, **settings}))


@contextlib.asynccontextmanager
async def started(**settings):
    sandbox = unstarted(**settings)
    await sandbox.start()
    try:
        yield sandbox
    finally:
        await sandbox.stop()


async def fails(call, text, kind=Exception):
    try:
        outcome = await call
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no failure, but {outcome!r}")


async def execute(sandbox, *words, **options):
    done = await sandbox.execute(Command(command=list(words), **options))
    return done.exit_code, done.stdout, done.stderr


async def say(sandbox, command, session="s", **options):
    return (await sandbox.arun(command, session=session, **options)).output


async def open_session(sandbox, **options):
    await sandbox.create_session(CreateBashSessionRequest(**{"session": "s", **options}))


def folder_of(files):
    folder = Path(tempfile.mkdtemp())
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


async def check_lifecycle():
    async with started(user_id="ada", experiment_id="run 7", memory="512m") as sandbox:
        status = await sandbox.get_status()
        assert (status.state, status.image, status.memory) == ("running", "python:3.11", "0.50g")
        assert (status.user_id, status.experiment_id) == ("ada", "run 7")
        assert (await sandbox.is_alive()).is_alive
        await fails(sandbox.delete(), "stop it first", BadRequestRockError)
        other = unstarted()
        await other.attach(sandbox.sandbox_id)
        assert await execute(other, "id", "-u") == (0, "0\n", "")
    await fails(sandbox.get_status(), "not found")
    assert (await sandbox.get_status(include_all_states=True)).state == "deleted"
    await fails(sandbox.restart(), "auto_delete_seconds", BadRequestRockError)
    await sandbox.delete()


async def check_a_kept_sandbox_restarts_with_its_files():
    async with started(sandbox_id="my-own id", auto_delete_seconds=600) as sandbox:
        assert sandbox.sandbox_id == "my-own id"
        await fails(unstarted(sandbox_id="my-own id").start(), "exists", BadRequestRockError)
        await open_session(sandbox)
        await say(sandbox, "echo kept >/root/note")
        await sandbox.stop()
        assert (await sandbox.get_status(include_all_states=True)).state == "stopped"
        await fails(execute(sandbox, "true"), "stopped")
        await sandbox.restart()
        assert await execute(sandbox, "cat", "/root/note") == (0, "kept\n", "")
        await fails(say(sandbox, "true"), "does not exist")
    await sandbox.delete()
    assert (await sandbox.get_status(include_all_states=True)).state == "deleted"


async def check_a_group():
    group = SandboxGroup(SandboxGroupConfig(size=3, start_retry_times=1, extra_headers=HEADERS))
    await group.start()
    assert len({sandbox.sandbox_id for sandbox in group.sandbox_list}) == 3
    await group.stop()


async def check_refused_starts():
    for settings, text in [
        ({"image": "nowhere:1"}, "Failed to pull image"),
        ({"memory": "lots"}, "body.memory"),
        ({"num_gpus": 1}, "no GPUs"),
        ({"use_kata_runtime": True}, "no Kata"),
        ({"auto_archive_seconds": 5}, "no object storage"),
    ]:
        await fails(unstarted(**settings).start(), text, BadRequestRockError)
    await fails(unstarted(extra_headers={}).start(), "401")


async def check_what_needs_the_cloud_fails_clearly():
    async with started() as sandbox:
        await fails(sandbox.archive(), "no object storage", BadRequestRockError)
        await fails(sandbox.commit("tag", "user", "password"), "pushes no images")
        await fails(sandbox.get_commit_status(), "pushes no images")
        assert not (await sandbox.fs.download_file("/etc/passwd", "copy")).success


async def check_execute():
    async with started() as sandbox:
        script = r'printf " $PWD $A\xff\n"; echo no >&2; exit 3'
        done = await execute(sandbox, "bash", "-c", script, cwd="/usr", env={"A": "b"})
        assert done == (3, " /usr b\\xff\n", "no\n")
        assert await execute(sandbox, "printf", "%s", AWKWARD) == (0, AWKWARD, "")
        assert (await execute(sandbox, "bash", "-c", "kill -9 $$"))[0] == -9
        assert (await execute(sandbox, "sleep", "600", timeout=0.1))[0] == -1
        assert (await sandbox.execute(Command(command="echo split"))).exit_code == -1


async def check_the_usual_image_has_python():
    async with started() as sandbox:
        assert await execute(sandbox, "python", "-c", "print(6 * 7)") == (0, "42\n", "")


async def check_sessions():
    async with started() as sandbox:
        await sandbox.write_file_by_path("B=sourced", "/root/it's rc")
        await open_session(sandbox, env={"A": "given"}, startup_source=["/root/it's rc"])
        await say(sandbox, "cd /usr; f() { echo $PWD $A $B; }")
        await open_session(sandbox)
        assert await say(sandbox, "f") == "/usr given sourced"
        assert await say(sandbox, r"printf '\n \e[31ma\e[0m\n'; echo 'b!c ' >&2") == "a\r\nb!c"
        assert await say(sandbox, "wc -c <<'E'\n" + "x" * 200_000 + "\nE") == "200001"
        await fails(say(sandbox, "echo why; (exit 4)"), "failed with exit code 4")
        await fails(say(sandbox, "if then"), "syntax error")
        for check, code in ("silent", 1), ("ignore", None):
            seen = await sandbox.run_in_session(
                BashAction(session="s", command="false", check=check)
            )
            assert seen.exit_code == code
        assert await say(sandbox, "f") == "/usr given sourced"
        await sandbox.close_session(CloseSessionRequest(session="s"))
        await fails(say(sandbox, "f"), "does not exist")
        await open_session(sandbox, session="any/name é")
        assert await say(sandbox, "echo ${A-unset}", "any/name é") == "unset"


async def check_lone_commands_leave_few_shells():
    async with started() as sandbox:
        for number in range(40):
            assert await say(sandbox, f"echo {number}", None) == str(number)
        shells = await say(sandbox, "cat /proc/[0-9]*/comm 2>&1 | grep -cx bash", None)
        assert int(shells) < 25


async def check_nohup():
    async with started() as sandbox:
        await open_session(sandbox)
        # Had the first poll found the job alive, the SDK would now sleep for 250 s.
        job = say(
            sandbox, "bash -c 'sleep 0.2; echo a; echo b >&2'", mode="nohup", wait_interval=250
        )
        assert await asyncio.wait_for(job, 100) == "a\r\nb"
        assert await say(sandbox, "echo quiet") == "quiet"
        options = {"mode": "nohup", "output_file": "/tmp/logs/seq.txt"}
        assert (
            await say(sandbox, "seq 99", response_limited_bytes_in_nohup=3, **options) == "1\r\n2"
        )
        assert "288 bytes" in await say(sandbox, "seq 99", ignore_output=True, **options)
        assert (await sandbox.process.execute_script("echo $((6 * 7))")).output == "42"


async def check_a_nohup_job_that_outlasts_its_wait():
    async with started(auto_clear_seconds=3) as sandbox:
        seen = await sandbox.arun("sleep 600", mode="nohup", wait_timeout=2)
        assert seen.exit_code == 1 and "did not complete" in seen.failure_reason


async def check_files():
    async def read(path, **options):
        return (await sandbox.read_file(ReadFileRequest(path=path, **options))).content

    async with started() as sandbox:
        assert (await sandbox.write_file_by_path(AWKWARD + "\r\n2\r3", "/new/a b.txt")).success
        assert await read("/new/a b.txt") == AWKWARD + "\n2\n3"
        assert (await sandbox.read_file_by_line_range("/new/a b.txt", 2, 2)).content[:4] == "SESS"
        await execute(sandbox, "bash", "-c", r"printf 'caf\xe9' >/old")
        assert await read("/old", encoding="latin-1") == "café"
        assert await read("/old", errors="replace") == "caf\ufffd"
        assert await read("/missing") == ""
        assert not (await sandbox.write_file_by_path("x", "/new")).success
        assert (await sandbox.fs.chmod(ChmodRequest(paths=["/old"], mode="700"))).success
        assert await execute(sandbox, "stat", "-c%a", "/old") == (0, "700\n", "")


async def check_uploads():
    folder = folder_of({"empty": "", "sub/é 'x'.txt": "inner"})
    content = random.Random(1).randbytes(5 << 20)
    (folder / 'big "1".bin').write_bytes(content)
    async with started() as sandbox:
        assert (await sandbox.upload_by_path(folder / 'big "1".bin', "/up/loaded")).success
        digest = (await execute(sandbox, "sha256sum", "/up/loaded"))[1].split()[0]
        assert digest == hashlib.sha256(content).hexdigest()
        assert (await sandbox.upload_by_path(folder / "empty", "/up/loaded")).success
        assert await execute(sandbox, "cat", "/up/loaded") == (0, "", "")
        assert not (await sandbox.upload_by_path(folder / 'big "1".bin', "/up/loaded/x")).success
        assert (await sandbox.fs.upload_dir(folder / "sub", "/project")).exit_code == 0
        assert await execute(sandbox, "cat", "/project/é 'x'.txt") == (0, "inner", "")


async def check_another_user():
    async with started() as sandbox:
        made = await sandbox.remote_user.create_remote_user("worker")
        if (await execute(sandbox, "cat", "/proc/self/uid_map"))[1].split()[2:] == ["1"]:
            await fails(open_session(sandbox, remote_user="worker"), "/etc/subuid")
            return
        assert made
        await open_session(sandbox, remote_user="worker")
        assert await say(sandbox, "echo $(id -un) $HOME") == "worker /home/worker"
        assert (await sandbox.fs.chown(ChownRequest(remote_user="worker", paths=["/root"]))).success
        await fails(open_session(sandbox, session="t", remote_user="nobody-such"), "nobody-such")
        await open_session(sandbox, session="t")
        assert await say(sandbox, "id -un", "t") == "root"


async def check_an_agent_without_a_model():
    config = folder_of({}) / "agent.yaml"
    settings = {
        "run_cmd": "node -p 'process.cwd()+process.env.A+process.argv[1]' ${prompt}; cat /steps",
        "project_path": "/srv",
        "env": {"A": "|"},
        "runtime_env_config": {"type": "node", "custom_install_cmd": "echo install >>/steps"},
        "pre_init_cmds": [{"command": "echo pre >>/steps"}],
        "post_init_cmds": [{"command": "echo post >>/steps"}],
    }
    config.write_text(json.dumps(settings))
    async with started() as sandbox:
        await sandbox.agent.install(str(config))
        seen = await sandbox.agent.run(AWKWARD)
        assert seen.output == f"/srv|{AWKWARD}\npre\ninstall\npost".replace("\n", "\r\n")


AGENT = """
import json, os, subprocess, sys, urllib.request

messages = [{"role": "user", "content": sys.argv[1]}]
while True:
    body = json.dumps({"model": os.environ["MODEL"], "messages": messages}).encode()
    url = "http://127.0.0.1:8080/v1/chat/completions"
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    message = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
    if not message["content"].startswith("run "):
        sys.exit(print(len(message["content"]), "characters"))
    output = subprocess.getoutput(message["content"][4:])
    messages += [message, {"role": "user", "content": output}]
"""


async def check_an_agent_with_the_model_service():
    def answer(text):
        return json.dumps({"choices": [{"message": {"role": "assistant", "content": text}}]})

    config = RockAgentConfig(
        working_dir=str(folder_of({"agent.py": AGENT, "sum.py": "print(2 - 2)"})),
        run_cmd="python ${working_dir}/agent.py ${prompt}",
        env={"MODEL": "policy"},
        agent_run_check_interval=5,
        model_service_config={"enabled": True},
    )
    async with started() as sandbox:
        await sandbox.agent.install(config)
        running = asyncio.create_task(sandbox.agent.run(AWKWARD))
        step = sandbox.model_service.anti_call_llm
        first = await step(0)
        assert json.loads(first) == {
            "model": "policy",
            "messages": [{"role": "user", "content": AWKWARD}],
        }
        second = await step(1, answer("run sed -i 's/-/+/' sum.py && python sum.py"))
        assert json.loads(second)["messages"][-1]["content"] == "4"
        # One this long is uploaded as a file.
        assert await step(2, answer("x" * 150_000)) == "SESSION_END"
        seen = await running
        assert (seen.exit_code, seen.output) == (0, "150000 characters")
        await sandbox.model_service.stop()
