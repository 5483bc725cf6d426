"""A Podman whose storage, locks and networks are its own, and the Compose project that it runs."""

import json
import re
import shutil

from harness import REPOSITORY
from machines import PATH, Namespaces

OVERRIDE = REPOSITORY / "deploy/container/ragflow.yaml"
SERVICE = "sandbox-executor-manager"
IMAGE = "localhost/hutch"
TOKEN = "the-token"
PODMAN_COMPOSE = REPOSITORY / ".tools/clients/podman-compose/bin/podman-compose"

ENGINE_SETTINGS = """
[containers]
cgroups = "disabled"
default_ulimits = ["nofile=16384:16384", "nproc=16384:16384"]
log_driver = "k8s-file"
[engine]
runtime = "crun"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_config_dir = "{folder}/networks"
"""
STORAGE_SETTINGS = """
[storage]
driver = "overlay"
graphroot = "{folder}/storage"
runroot = "/run/storage"
"""


def run_options(service):
    """What a Compose service may do, as options of `podman run`."""
    options = [f"--security-opt={option}" for option in service["security_opt"]]
    options += [f"--cap-drop={name}" for name in service["cap_drop"]]
    options += [f"--cap-add={name}" for name in service.get("cap_add", [])]
    options += [
        f"--{name.replace('_', '-')}" for name in ("privileged", "read_only") if service[name]
    ]
    options.append("--read-only-tmpfs=false")  # Docker mounts no /tmp of its own accord
    return options + ([f"--user={service['user']}"] if "user" in service else [])


def image_instructions():
    """Those of the Containerfile that say how the image is run."""
    last_stage = (REPOSITORY / "Containerfile").read_text().rpartition("\nFROM ")[2]
    variables = re.search("^ENV (.*)", last_stage, re.M)[1].split()
    others = re.findall("^(?:USER|VOLUME|ENTRYPOINT|CMD) .*", last_stage, re.M)
    return [*(f"ENV {variable}" for variable in [f"PATH={PATH}", *variables]), *others]


class Podman(Namespaces):
    """It makes no cgroups, so a container stays in the test's own."""

    def __init__(self, folder, online=False):
        self.project = folder / "ragflow"
        shutil.copytree(REPOSITORY / "tests/e2e/ragflow", self.project, dirs_exist_ok=True)
        self.set_variables()
        (folder / "containers.conf").write_text(ENGINE_SETTINGS.format(folder=folder))
        (folder / "storage.conf").write_text(STORAGE_SETTINGS.format(folder=folder))
        variables = {
            "CONTAINERS_CONF": folder / "containers.conf",
            "CONTAINERS_STORAGE_CONF": folder / "storage.conf",
            "HOME": folder,
        }
        set_up = """
            for folder in /run /dev/shm /var/lib; do mount -t tmpfs private $folder; done
            # crun refuses a host that has both kinds of cgroup.
            umount /sys/fs/cgroup/unified 2>/dev/null || true
        """
        super().__init__(set_up, online, variables)

    def set_variables(self, **more):
        """RAGFlow's .env, as docs/ragflow.md has it."""
        variables = {"HUTCH_SOURCE": REPOSITORY, "SANDBOX_EXECUTOR_MANAGER_API_TOKEN": TOKEN}
        lines = [f"{name}={value}\n" for name, value in (variables | more).items()]
        (self.project / ".env").write_text("".join(lines))

    def import_root(self, root, name, instructions=(), tar_options=""):
        changes = "".join(f" --change '{line}'" for line in instructions)
        self.bash(f"tar -c -C {root} {tar_options} . | podman import --quiet{changes} - {name}")

    def compose(self, *words, more_files=()):
        """podman-compose reads included files last, so it is given the inner one."""
        files = [self.project / "docker-compose-base.yml", OVERRIDE, *more_files]
        files = [f"--file={path}" for path in files]
        options = ["--in-pod=false", "--profile", "sandbox"]
        return self.output("env", "-C", self.project, PODMAN_COMPOSE, *options, *files, *words)

    def service(self, *more_files):
        """The service as Compose merges it."""
        convert = "import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)"
        python = PODMAN_COMPOSE.parent / "python"
        merged = self.output(
            python, "-c", convert, stdin=self.compose("config", more_files=more_files)
        )
        return json.loads(merged)["services"][SERVICE]
