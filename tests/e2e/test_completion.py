"""The man page and the shells' completion, held against `--help`."""

import os
import pty
import re
import subprocess

import pytest

from harness import BINARY, PATIENCE_S, REPOSITORY

SCRIPTS = REPOSITORY / "deploy/completion"
COMPLETED = {
    "hutch sandb": "hutch sandbox",
    "hutch sandbox sna": "hutch sandbox snapshot",
    "hutch setup gv": "hutch setup gvisor",
    "hutch run --artif": "hutch run --artifacts",
    "hutch run --call --isolation wa": "hutch run --call --isolation wasm",
    "hutch serve --cgroups=req": "hutch serve --cgroups=require",
    "hutch run --arg a=b gre": "hutch run --arg a=b greet.py",
    "hutch serve --config gre": "hutch serve --config greet.py",
    "hutch run --file=gre": "hutch run --file=greet.py",
    "hutch env show gre": "hutch env show gre",
}


def offered(account, *words):
    lines = account.hutch("--complete", *words).stdout.splitlines()
    return [line.split("\t")[0] for line in lines]


def commands(account):
    return re.findall(r"^  ([a-z]+(?: [a-z]+)?)  +[A-Z]", account.hutch("--help").stdout, re.M)


def flags(account, command):
    return re.findall(r"^  (--[a-z0-9-]*\w) ", account.hutch(*command.split(), "-h").stdout, re.M)


@pytest.fixture
def shell_options(account):
    account.write("greet.py", "")
    variables = {"PATH": f"{BINARY.parent}:{os.environ['PATH']}", "TERM": "dumb"}
    return {"cwd": account.home, "env": account.environment(variables), "timeout": PATIENCE_S}


def press_tab(shell, set_up, options):
    """Types each line and a tab, and then has the shell note down what the line became."""
    lines = "".join(f"{typed}\t\x01echo >>completed \n" for typed in COMPLETED)
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as tty:
        keys.write(f"PS1=; {set_up}\n{lines}exit\n".encode())
        streams = {"stdin": tty, "stdout": tty, "stderr": tty}
        subprocess.run(["setsid", "--wait", "--ctty", *shell], **streams, **options)
    return (options["cwd"] / "completed").read_text().splitlines()


def test_bash(shell_options):
    completed = press_tab(["bash", "--norc"], f"source {SCRIPTS}/hutch.bash", shell_options)
    assert completed == list(COMPLETED.values())


def test_zsh(shell_options):
    (shell_options["cwd"] / "_hutch").symlink_to(SCRIPTS / "hutch.zsh")
    set_up = "bindkey -e; fpath+=$PWD; autoload compinit; compinit -u -D"
    assert press_tab(["zsh", "-f"], set_up, shell_options) == list(COMPLETED.values())


def test_fish(shell_options):
    script = f"""source {SCRIPTS}/hutch.fish
    for typed in $argv; echo (complete --do-complete $typed | cut -f 1); end"""
    command = ["fish", "--no-config", "--command", script, *COMPLETED]
    words = subprocess.check_output(command, text=True, **shell_options).splitlines()
    assert words == ["" if end == typed else end.split()[-1] for typed, end in COMPLETED.items()]


def test_each_command_and_flag_is_offered_and_in_the_manual(account):
    manual = subprocess.run(
        ["man", "--warnings=w", "--local-file", "-"],
        input=account.hutch("--manual").stdout,
        env=account.environment({"MANWIDTH": 200, "LANG": "C.UTF-8"}),
        capture_output=True,
        text=True,
    )
    assert (manual.returncode, manual.stderr) == (0, "")
    assert {"run", "sandbox exec"} < set(commands(account))
    for command in commands(account):
        *group, word = command.split()
        assert word in offered(account, *group, "")
        assert re.search(rf"^ +hutch {command}\b", manual.stdout, re.M)
        own = flags(account, command)
        assert set(own) <= set(offered(account, *command.split(), "--"))
        assert [flag for flag in own if not re.search(rf"^ +{flag}\b", manual.stdout, re.M)] == []
    assert "--limits-memory-mb" in flags(account, "serve")
    assert """hutch run report.py --args '{"year": 2024}'""" in manual.stdout
    assert "HUTCH_API_KEY" in manual.stdout


@pytest.mark.parametrize(
    "words",
    [
        ["serve", "--api-k"],
        ["sandbox", "exec", "id", "ls", "--he"],
        ["run", "--", "x", "--he"],
        ["run", "--lang", "--he"],
        ["absent", ""],
        ["absent", "", "", "--"],
        ["doctor", "--", ""],
        ["run", "-="],
    ],
)
def test_nothing_is_offered_where_it_would_be_refused(account, words):
    done = account.hutch("--complete", *words)
    assert (done.returncode, done.stdout) == (0, "")
