"""The native half of the template."""

from typing import NoReturn

def serve(modules: str) -> bool:
    """Forks for ever. Returns in each fork, with whether there is time to rehearse."""

def finish(frames: bytes, exit_code: int) -> NoReturn:
    """Sends the frames and the exit code to init, and waits to be killed."""

def fork_orphan() -> int:
    """Returns zero in a fork whose parent exits at once, and here the pid of that parent."""
