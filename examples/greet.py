"""hutch run examples/greet.py --arg name=Ada"""

import os


def main(name):
    # The sandbox has its own process tree, so the pid is a small number.
    return {"greeting": f"Hello, {name}!", "pid": os.getpid(), "folder": os.getcwd()}
