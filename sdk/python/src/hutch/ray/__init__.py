"""Maps runs and agent tasks over a Ray cluster, with one Hutch on each of its nodes."""

from importlib.util import find_spec

if not find_spec("ray"):
    raise ModuleNotFoundError(
        "hutch.ray needs Ray; install the SDK with that extra: pip install 'sdk/python[ray]'",
        name="ray",
    )

from ._jobs import AgentTask, Rollout, Run
from ._worker import NodeLostError
from .cluster import Cluster, Item

__all__ = ["AgentTask", "Cluster", "Item", "NodeLostError", "Rollout", "Run"]
