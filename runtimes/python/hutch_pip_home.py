"""Copied into an environment's packages, and imported whenever their Python starts.

Those packages are read-only, so pip installs into the home. A virtual environment would look there
last, and pip would therefore refuse to replace anything.
"""

import os
import site
import sys


def _is_pip() -> bool:
    words = getattr(sys, "orig_argv", [])
    if sys.argv[0] == "-m" and words:
        return words[-len(sys.argv)] in ("pip", "-mpip")
    return os.path.basename(sys.argv[0]) in ("pip", "pip3")


def _prefer_home() -> None:
    packages = site.getusersitepackages()
    own = os.path.dirname(__file__)
    if os.path.isdir(packages) and own in sys.path:
        sys.path.insert(sys.path.index(own), packages)
    if _is_pip():
        sys.base_prefix = sys.prefix


if site.check_enableusersite():
    _prefer_home()
