"""hutch.ray on a real Ray cluster of a head and two workers. The first has a server of its own."""

import asyncio
import contextlib
import io
import itertools
import logging.handlers
import os
import runpy
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "there is a way out"

import hutch  # noqa: E402
import ray  # noqa: E402
import ray.cluster_utils  # noqa: E402
from hutch.ray import Cluster, NodeLostError  # noqa: E402

HOME = Path.home()
PER_NODE = 2
ITEMS = int(os.environ["ITEMS"])
ray.cloudpickle.register_pickle_by_value(__import__(__name__))


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def add_node(name, **options):
    os.environ["HUTCH_DATA_DIR"] = str(HOME / name)
    return machines.add_node(node_ip_address="127.0.0.1", **options)


def doubling(numbers):
    return ({"code": "def main(n): return 2 * n", "arguments": {"n": n}} for n in numbers)


def is_up(folder):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(HOME / folder / "hutch.sock")) == 0


def running_on_existing():
    return direct.request("GET", "/v1/status")["running"]


async def gated(client, job):
    """Notes that it has begun, and then waits for a file, outside the sandbox."""
    gate, number = job
    node = ray.get_runtime_context().get_node_id()
    Path(f"{gate}-{number}-{node}").touch()
    while not Path(gate).exists():
        await asyncio.sleep(0.05)
    return (await client.run(f"print({number})")).stdout


def lose(name, count, fault, **options):
    """Calls `fault` once every place is taken."""
    gate = HOME / name

    def strike():
        until(lambda: len(list(HOME.glob(f"{name}-*"))) == PER_NODE * len(cluster.nodes))
        fault()
        gate.touch()

    striker = threading.Thread(target=strike)
    striker.start()
    items = list(cluster.map(gated, ((str(gate), n) for n in range(count)), **options))
    striker.join()
    assert [item.index for item in items] == list(range(count))
    assert all(item.error or item.value == f"{item.index}\n" for item in items)
    return items


command = [os.environ["HUTCH_BINARY"], "serve", "--listen", "127.0.0.1:0", "--data-dir", "first"]
existing = subprocess.Popen(command, stdin=subprocess.DEVNULL)
revived = []
machines = ray.cluster_utils.Cluster()
add_node("head", num_cpus=0, include_dashboard=False, include_log_monitor=False)
first, second = add_node("first"), add_node("second")
ray.init(machines.address, log_to_driver=False)
until(lambda: is_up("first"))
os.environ["HUTCH_DATA_DIR"] = str(HOME / "first")
direct = hutch.Hutch()
cluster = Cluster(per_node=PER_NODE, env={"HUTCH_LIMITS_TIMEOUT_S": "77"})


def check_each_node_has_its_own_server():
    async def timeout_of(client, _):
        return (await client.request("GET", "/v1/status"))["limits"]["timeout_s"]

    found = {item.node: item.get() for item in cluster.map(timeout_of, range(4))}
    assert found == {first.node_id: 30, second.node_id: 77}
    assert is_up("second/private/1") and not (HOME / "first/private").exists()


def check_runs_come_in_order():
    items = list(cluster.map_runs(doubling(range(ITEMS))))
    assert [item.get().result for item in items] == [2 * n for n in range(ITEMS)]
    assert {item.node for item in items} == set(cluster.nodes)
    assert list(cluster.map_runs([])) == []


def check_streaming_and_cancelling():
    read = itertools.count()
    slow = {"code": "sleep 600", "language": "bash"}
    items = cluster.map_runs(itertools.chain([slow] * 3, doubling(read)), ordered=False)
    for item in itertools.islice(items, 5):
        assert item.get().result == 2 * (item.index - 3)
    assert next(read) <= 6
    until(running_on_existing)
    items.close()
    until(lambda: not running_on_existing())


def check_a_slow_item_bounds_what_an_ordered_map_holds():
    gate = HOME / "slow"
    read = []

    async def first_is_slow(client, number):
        return await gated(client, (str(gate), 0)) if number == 0 else number

    def inputs():
        for number in itertools.count():
            read.append(number)
            if len(read) == 4 * PER_NODE * 2:
                threading.Timer(0.5, gate.touch).start()
            yield number

    with contextlib.closing(cluster.map(first_is_slow, inputs())) as items:
        assert next(items).index == 0 and len(read) == 4 * PER_NODE * 2


def check_an_error_is_its_items_alone():
    runs = [
        {"code": "1 / 0"},
        {"code": "", "limits": {"memory_mb": 1e9}},
        {"code": "", "arguments": {"a": threading.Lock()}},
        {"language": "bash"},
        {"code": "print(1)"},
    ]
    failed, refused, unsendable, malformed, good = cluster.map_runs(runs)
    assert failed.error is None and failed.value.error.type == "ZeroDivisionError"
    assert type(refused.error) is hutch.InvalidRequestError
    assert refused.error.code == "limit_too_high"
    assert type(unsendable.error) is type(malformed.error) is TypeError
    assert good.get().stdout == "1\n"


def check_agents():
    (HOME / "project").mkdir()
    (HOME / "project/answer").write_text("old\n")
    shared = {"agent": "toy", "recipe": os.environ["RECIPE"], "project": HOME / "project"}
    tasks = [{**shared, "task": f"ask {w} > answer", "score": "grep A answer"} for w in "ab"]
    tasks.append({**shared, "task": "true", "project": HOME / "missing"})
    tasks.append({**shared, "task": "ask wrong"})

    def policy(call):
        return {"a": "A", "b": "B"}[call.request["messages"][0]["content"]]

    a, b, missing, wrong = cluster.map_agents(tasks, policy)
    assert a.node != b.node
    for item, answer, score in [(a, "A", 0), (b, "B", 1)]:
        rollout = item.get()
        assert rollout.run.patch.endswith(f"-old\n+{answer}\n")
        assert rollout.run.score.exit_code == score
        [call] = rollout.trajectory
        assert call["response"]["choices"][0]["message"]["content"] == answer
    assert "cannot read the project" in str(missing.error) and type(wrong.error) is KeyError
    assert direct.request("GET", "/v1/agent-runs?state=running")["runs"] == []


def check_the_example():
    printed = io.StringIO()
    join, ray.init = ray.init, lambda: None
    try:
        with contextlib.redirect_stdout(printed):
            runpy.run_path(os.environ["EXAMPLE"])
    finally:
        ray.init = join
    assert printed.getvalue() == "a + b: 1\na - b: 0\na // 0: 0\nsum([a, b]): 1\n"
    assert is_up("first") and (HOME / "second/private/2").is_dir()
    assert not is_up("second/private/2")


def check_a_node_without_hutch_is_named():
    env = {"HUTCH_BINARY": "/missing"}
    for options, text in [({"env": env}, second.node_id), ({"resource": "rare"}, "rare")]:
        try:
            Cluster(**options)
        except hutch.UnavailableError as error:
            assert text in str(error) and first.node_id not in str(error), error
        else:
            raise AssertionError("the cluster started")


def check_a_killed_server_is_waited_for_and_not_replaced():
    def kill():
        existing.send_signal(signal.SIGKILL)
        existing.wait()

    items = lose("killed", 12, kill)
    lost = [item for item in items if item.error]
    assert [(type(item.error), item.node) for item in lost] == [
        (NodeLostError, first.node_id)
    ] * PER_NODE

    def nodes_at_work():
        return {item.node for item in cluster.map_runs(doubling(range(2)))}

    warnings = logging.handlers.BufferingHandler(capacity=1000)
    logging.getLogger("hutch.ray").addHandler(warnings)
    while not any("its server is down" in record.getMessage() for record in warnings.buffer):
        assert nodes_at_work() == {second.node_id}
    assert not is_up("first/private/1")
    revived.append(subprocess.Popen(command, stdin=subprocess.DEVNULL))
    until(lambda: first.node_id in nodes_at_work())


def check_a_lost_nodes_items_can_be_repeated():
    lost = second.node_id

    def remove():
        machines.remove_node(second, allow_graceful=False)
        # An actor outlives its node by a moment, in which it could finish its items.
        until(lambda: not is_up("second/private/1"))

    items = lose("lost", ITEMS, remove, retries=1)
    assert {(item.node, item.error) for item in items} == {(first.node_id, None)}
    assert len(list(HOME.glob(f"lost-*-{lost}"))) == PER_NODE
    assert cluster.nodes == [first.node_id]


def check_a_new_node_joins_and_closing_stops_only_private_servers():
    third = add_node("third")
    until(lambda: third.node_id in [item.node for item in cluster.map_runs(doubling(range(2)))])
    assert is_up("third/private/1")
    cluster.close()
    assert is_up("first") and not is_up("third/private/1")
    revived[0].terminate()
    ray.shutdown()
    machines.shutdown()
