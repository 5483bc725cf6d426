"""Settings, stored records, archives, and what the programs beside the server read."""

import bz2
import gzip
import io
import lzma
import re
import struct
import tarfile
from pathlib import Path

from .parsers import lines
from .target import Target, parts, raw

STORED = Path(__file__).resolve().parents[2] / "e2e/stored/format-1"
LEDGER = (STORED / "sandboxes.sql").read_text()

SETTINGS = """\
listen: 127.0.0.1:1
pool_size: 2
cgroups: off
network: [a.test, "*.b.test:443"]
model: {name: m, retries: 1, routes: "a*=http://a.test/v1"}
limits: {timeout_s: 1.5, memory_mb: 99}
ragflow: {timeout: 1m30s, memory: 1g, rate_limit: 5 per 2 hours, enabled: yes}
rock: {images: "python:3*=a"}
languages:
  c: {file: a.c, compile: cc a.c, run: ./a.out}
environments:
  a: {pip: [b], preload: {python: [b]}}
"""
PIP = "[global]\nindex-url = https://a:b@i.test:8/s\nfind_links:\n  file:///usr\n  ~/a\n[install]\n"
NPM = 'registry=https://n.test/\n@a:registry="http://${HOME}/"\n//n.test/:_authToken=${B?}\nca[]=a'
DIGEST = "sha256:" + "ab" * 32
DESCRIPTOR = {"mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": DIGEST}
KEY = {"format": 1, "created_us": 1, "sha256": "ab" * 32, "admin": False, "quotas": {"runs": 1}}
MACHINES = ["amd64", "arm64"]


def stored_records(table):
    return re.findall(rf"""INTO "{table}" VALUES\('\w+','default','(.*)'\);""", LEDGER)


def tar(*members, form=tarfile.GNU_FORMAT):
    """Each member is a name and its content, or a name, a type and a target."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=form) as archive:
        for name, *rest in members:
            member, content = tarfile.TarInfo(name), raw(rest[0]) if len(rest) == 1 else b""
            member.size, member.mode = len(content), 0o755
            if len(rest) == 2:
                member.type, member.linkname = rest
            archive.addfile(member, io.BytesIO(content))
        size = archive.offset
    return out.getvalue()[: size + 1024]


FOLDER = ("a", tarfile.DIRTYPE, "")
LINKS = [FOLDER, ("a/b", tarfile.SYMTYPE, ".."), ("c", tarfile.SYMTYPE, "a/b"), ("c/d", "e")]
TREES = [
    tar(FOLDER, ("a/b", "c"), ("d", tarfile.LNKTYPE, "a/b"), ("e", tarfile.FIFOTYPE, "")),
    tar(*LINKS),
    tar(("é" * 60, tarfile.SYMTYPE, "b" * 101), form=tarfile.PAX_FORMAT),
    tar(("a/" * 60 + "b", tarfile.SYMTYPE, "../" * 40)),
]
LAYER = tar(("a/.wh.b", ""), ("a/.wh..wh..opq", ""))


def described(document, digest=DIGEST):
    return DESCRIPTOR | {"digest": digest, "size": len(raw(document))}


def image(machine):
    """Its index, its manifest and its configuration."""
    platform = {"os": "linux", "architecture": machine}
    settings = {"Env": ["A=b"], "WorkingDir": "/a/../b"}
    config = platform | {"config": settings, "rootfs": {"diff_ids": [DIGEST]}}
    manifest = {"config": described(config, "sha256:" + "c" * 64), "layers": [described(LAYER)]}
    entry = described(manifest, "sha256:" + "d" * 64) | {"platform": platform}
    return {"manifests": [entry]}, manifest, config


def layout(machine):
    index, manifest, config = image(machine)
    blobs = {"d" * 64: manifest, "c" * 64: config, "ab" * 32: LAYER}
    return tar(("index.json", index), *((f"blobs/sha256/{n}", b) for n, b in blobs.items()))


def saved(machine):
    listing = [{"Config": "c.json", "Layers": ["l"], "RepoTags": ["a:b"]}]
    return tar(("manifest.json", listing), ("c.json", image(machine)[2]), ("l", LAYER))


def pull(machine):
    challenge = 'Bearer realm="https://auth.test/\\"", service=s\n{"errors": [{"message": "m"}]}'
    return parts(challenge, *(b"\n" + raw(each) for each in [{"token": "t"}, *image(machine)]))


def order(kind, descriptors=0, slot=1, template=1, tail=b""):
    fields = struct.pack("=14I20x", kind, slot, template, 7, 0, 0, 1, 0, 2, 64, 8, 8, 8, 0)
    return bytes([descriptors]) + fields + tail


CREATE = 1 << 12 | 1 << 26 | 1 << 28
CALLS = f"""\
mkdir a
open a/b {CREATE}
write 3 hello 5
pwrite 3 x 1 5000
lseek 3 1 0
read 3 x 9
symlink a/b c
link c a/d
rename a e
chdir e
getcwd x 99
opendir .
readdir 5
openat 4 ../c {CREATE}
readlink /c x 9
ftruncate 3 1
unlink b
fstat 3 x
close 3
rmdir /e"""

TARGETS = {
    "settings": Target("cli/config_file.c cli/setting*.c engine/toolchain.c", SETTINGS, cost=40),
    "index_settings": Target(
        "engine/installer/*_settings.c",
        parts(PIP, "machine i.test login a password b\ndefault login c", NPM),
        cost=20,
    ),
    "image_reference": Target(
        "guest/image/reference.c engine/image.c",
        parts("python:3.12", {"auths": {"https://index.docker.io/v1/": {"auth": "YTpi"}}}),
        parts(f"http://[::1]:5000/a/b_c@{DIGEST}", {"credHelpers": {"[::1]:5000/a": "x"}}),
        parts("r.test/a", {"auths": {"r.test": {"username": "a", "password": "b"}}}),
        cost=3,
    ),
    "batch_tasks": Target(
        "cli/agent/tasks.c",
        lines({"id": 1, "task": "a", "samples": 2}, {"problem_statement": "b", "env": {}, "c": 1}),
        cost=3,
    ),
    "environment_record": Target(
        "engine/record.c",
        *(path.read_bytes() for path in sorted(STORED.glob("store/environments/*.json"))),
        cost=10,
    ),
    "agent_record": Target(
        "agent/run/archive.c",
        {
            "format": 1,
            "summary": {"id": "run", "state": "running", "step": "a", "error": None},
            "steps": [{"status": None, "log_offset": 1, "log_size": 0}],
        },
        cost=3,
    ),
    "ledger": Target(
        "engine/box/documents.c engine/key/records.c",
        *(parts(each, stored_records("snapshots")[0], KEY) for each in stored_records("sandboxes")),
        cost=1000,
    ),
    "accounts": Target(
        "guest/service/users.c",
        parts("a", "root:x:0:0::/root:/bin/sh\na:x:7:8::/home/a:", "b:x:8:\nc:x:9:z,a"),
        cost=3,
    ),
    "tar": Target("guest/files/tar_read.c guest/files/tar_unpack.c", *TREES, cost=30),
    "registry": Target(
        "guest/image/registry.c guest/image/manifest.c guest/image/platform.c",
        *map(pull, MACHINES),
        program="image",
        cost=5,
    ),
    "image_archive": Target(
        "guest/image/*.c",
        *TREES,
        *map(layout, MACHINES),
        *map(saved, MACHINES),
        gzip.compress(LAYER, mtime=0),
        lzma.compress(LAYER, preset=0),
        bz2.compress(LAYER, 1),
        program="image",
        cost=50,
    ),
    "wasm_files": Target(
        "isolation/wasm/host/paths.c isolation/wasm/host/descriptors.c isolation/wasm/host/tree.c",
        CALLS,
        "mkdir a\nmkdir a/b\nsymlink a l\nchdir l/b\nrename /a/b /c\nrmdir /c\nstat / x",
        program="wasm",
        cost=3,
    ),
    "wasm_archive": Target(
        "isolation/wasm/host/archive.c",
        struct.pack("=12I", 1, 48, 1, 2, 0, 49, 53, 2, 1, 51, 3, 0) + b"\0a\0b\0hi\0",
        program="wasm",
        cost=3,
    ),
    "builder_orders": Target(
        "isolation/native/builder.c",
        parts(order(2, 1), *map(order, range(4, 9)), order(10), order(11, 1, tail=b"d"), order(9)),
        parts(order(12, 2, tail=b"a\0B=c\0"), order(2, 2), order(3, 2), order(13)),
        program="builder",
        cost=5,
    ),
}
