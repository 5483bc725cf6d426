"""Container images built on the fly, in each form that Hutch reads."""

import functools
import gzip
import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from harness import REPOSITORY

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MTIME = 1_600_000_000
MIB = 1 << 20
OCI = "application/vnd.oci.image"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def entry(name, kind, content=b"", mode=0o755, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mode, info.mtime = kind, len(content), mode, MTIME
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def file(name, content=b"", mode=0o644, **fields):
    content = content.encode() if isinstance(content, str) else content
    return entry(name, tarfile.REGTYPE, content, mode, **fields)


def folder(name, **fields):
    return entry(name, tarfile.DIRTYPE, **fields)


def symlink(name, target, **fields):
    return entry(name, tarfile.SYMTYPE, linkname=str(target), **fields)


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=str(target))


def tar(*entries, format=tarfile.PAX_FORMAT):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=format) as tarball:
        for info, content in entries:
            tarball.addfile(info, io.BytesIO(content))
    return archive.getvalue()


def tar_of(contents):
    return tar(*(file(f"./{name}", content) for name, content in contents.items()))


def compress(content, program="gzip"):
    if program == "gzip":
        return gzip.compress(content, 1, mtime=0)
    if program == "cat":
        return content
    return subprocess.check_output([program, "-1", "-c"], input=content)


def encode(document):
    return json.dumps(document).encode()


class Image:
    """Layers are plain tars, lowest first. Other keywords go into the configuration."""

    def __init__(self, *layers, compression="gzip", env=None, workdir=None, **fields):
        self.layers = layers
        self.layer_digests = [sha256(layer) for layer in layers]
        self.blobs = {}
        self.config = {
            "os": "linux",
            "architecture": ARCHITECTURE,
            "config": {"Env": env, "WorkingDir": workdir, "User": "nobody", "Entrypoint": ["/no"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{d}" for d in self.layer_digests]},
            **fields,
        }
        kind = f"{OCI}.layer.v1.tar" + ("" if compression == "cat" else f"+{compression}")
        self.manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": self.add(encode(self.config), f"{OCI}.config.v1+json"),
            "layers": [self.add(compress(layer, compression), kind) for layer in layers],
        }
        self.seal()

    def add(self, content, media_type):
        """Returns the new blob's descriptor."""
        digest = f"sha256:{sha256(content)}"
        self.blobs[digest] = content
        return {"mediaType": media_type, "digest": digest, "size": len(content)}

    def seal(self):
        """Call it again after changing the manifest."""
        self.top = self.add(encode(self.manifest), self.manifest["mediaType"])
        return self

    def behind_index(self, *platforms):
        """Lists this image for the last platform, and manifests that are absent for the others."""
        entries = [{**self.top, "digest": f"sha256:{sha256(name.encode())}"} for name in platforms]
        entries[-1] = dict(self.top)
        for listed, name in zip(entries, platforms, strict=True):
            fields = ["os", "architecture", "variant"]
            listed["platform"] = dict(zip(fields, name.split("/"), strict=False))
        index = {"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": entries}
        self.top = self.add(encode(index), index["mediaType"])
        return self

    def layout(self):
        """The files of an OCI layout."""
        top = {**self.top, "annotations": {"org.opencontainers.image.ref.name": "latest"}}
        return {
            "oci-layout": encode({"imageLayoutVersion": "1.0.0"}),
            "index.json": encode({"schemaVersion": 2, "manifests": [top]}),
            **{f"blobs/{name.replace(':', '/')}": blob for name, blob in self.blobs.items()},
        }

    def archive(self):
        return tar_of(self.layout())

    def write_layout(self, path):
        for name, content in self.layout().items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
        return path

    def saved_by_new_docker(self):
        """Since Docker 25 it is a layout too, whose index may name what was left out."""

        def path(descriptor):
            return "blobs/" + descriptor["digest"].replace(":", "/")

        layers = [path(layer) for layer in self.manifest["layers"]]
        saved = [{"Config": path(self.manifest["config"]), "RepoTags": None, "Layers": layers}]
        files = {**self.layout(), "manifest.json": encode(saved)}
        del files[path(self.top)]
        return tar_of(files)

    def saved_by_old_docker(self):
        """Each layer is ID/layer.tar, and a repeated one is a link to the first."""
        paths = [f"{sha256(bytes([number]))}/layer.tar" for number in range(len(self.layers))]
        entries = []
        for path, layer in zip(paths, self.layers, strict=True):
            first = paths[self.layers.index(layer)]
            entries.append(file(path, layer) if path == first else symlink(path, f"../{first}"))
        config = f"{sha256(encode(self.config))}.json"
        saved = [{"Config": config, "RepoTags": ["test:latest"], "Layers": paths}]
        entries += [file(config, encode(self.config)), file("manifest.json", encode(saved))]
        return tar(*entries, file("repositories", "{}"))


def skopeo(*arguments):
    command = ["skopeo", "--insecure-policy", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@functools.cache
def shell_layer():
    """The least that runs a bash script: a few of this machine's programs, and their libraries."""
    names = ["bash", "cat", "chown", "id", "ls", "mkdir", "rm", "stat"]
    programs = {f"bin/{name}": shutil.which(name, path="/usr/bin:/bin") for name in names}
    linked = subprocess.check_output(["ldd", *programs.values()], text=True)
    libraries = {path[1:]: path for path in sorted(re.findall(r"(/\S+) \(0x", linked))}
    copies = {**programs, **libraries}
    return tar(*(file(name, Path(path).read_bytes(), 0o755) for name, path in copies.items()))


def distribution_tarball():
    path = REPOSITORY / ".tools/test-image.tar"
    assert path.is_file(), "run scripts/setup.sh images"
    return path
