"""The command line that every benchmark has."""

import argparse
import os
from pathlib import Path

from servers import BUILD


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    binary = os.getenv("HUTCH_BINARY", BUILD / "hutch")
    parser.add_argument("--binary", type=Path, default=binary, help="Hutch")
    return parser
