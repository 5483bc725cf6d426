"""python3 -I -S hutch_pip_start.py PIP_LOCATION SITE BASE_PATHS ARGUMENT...

Starts pip so that it sees the packages in SITE but runs none of their code. They could otherwise
read the operator's logins, and a broken one could keep pip from removing it.
"""

import importlib.util
import logging
import os
import runpy
import site
import sys
from importlib.machinery import FileFinder, PathFinder


class EmptyFinder(FileFinder):
    """Imports nothing, and is of the type for which pip still lists a folder's distributions."""

    def find_spec(self, *_: object, **__: object) -> None:
        return None


def report_refusal(record: logging.LogRecord) -> bool:
    """pip otherwise takes an index that refuses its login for one that has no such package."""
    message = record.getMessage()
    if message.startswith("Could not fetch URL"):
        print(message)
    return True


def main() -> None:
    location, own_site, base_paths = sys.argv[1:4]
    del sys.argv[1:4]

    for folder in (own_site, own_site.replace("/lib/", "/lib64/", 1)):
        sys.path_importer_cache[folder] = EmptyFinder(folder)
    # site is needed to recognise the venv, but must skip its .pth files and its sitecustomize.
    vars(site)["addpackage"] = lambda _folder, _name, known_paths: known_paths
    vars(site)["execsitecustomize"] = lambda: None
    site.main()
    inherited = base_paths.split(os.pathsep)
    standard = sys.path[: sys.path.index(own_site) + 1]
    sys.path[:] = standard + [path for path in inherited if path not in standard]

    collector = logging.getLogger("pip._internal.index.collector")
    collector.setLevel(logging.DEBUG)
    collector.addFilter(report_refusal)

    spec = PathFinder.find_spec("pip", [location])
    assert spec
    if location.endswith(".whl"):
        sys.path.insert(0, location)
    else:
        assert spec.loader
        sys.modules["pip"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["pip"])
    runpy.run_module("pip", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
