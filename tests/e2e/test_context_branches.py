"""A twin has its parent's variables, and shares nothing else with it."""

import pytest

from notebooks import EXEC_ENV, Notebook


def refused(context, **fields):
    response = context.post("branch", fields)
    return response.status, response.json["error"]


@pytest.mark.parametrize("env", [{}, EXEC_ENV], ids=["fork", "exec"])
def test_twin_has_the_variables_and_goes_its_own_way(each_server, env):
    with Notebook(each_server, env=env) as notebook:
        parent = notebook.context()
        parent.ok("rows = [1]\ndef last(): return rows[-1] / 0")
        twin = parent.branch(name="try")
        assert twin.status()["branched_from"] == parent.name
        reply = twin.ok("rows.append(2); print('twin')\n!echo child\nrows")
        assert (reply["result"], reply["stdout"]) == ([1, 2], "twin\nchild\n")
        assert reply["execution_count"] == 2
        assert "rows[-1] / 0" in twin.run("last()")["error"]["traceback"]
        reply = parent.ok("rows")
        assert (reply["result"], reply["stdout"]) == ([1], "")
        assert twin.branch().value("rows") == [1, 2]


def test_branching_without_the_native_module(python):
    python.ok("import os, sys; sys.modules['hutch_template'] = None; kept = 1")
    twin = python.branch()
    assert twin.value("kept") == 1
    assert twin.run("os._exit(5)")["exit_code"] == 5


def test_openblas_threads_are_no_obstacle(notebook):
    parent = notebook.create(env={"OPENBLAS_NUM_THREADS": "2"})
    product = "float((numpy.ones((400, 400)) @ numpy.ones((400, 400)))[0, 0])"
    assert parent.value(f"import numpy; {product}") == 400
    assert [context.value(product) for context in (parent.branch(), parent)] == [400, 400]


def test_twin_and_parent_outlive_each_other(python, notebook):
    python.ok("import os; kept = 1")
    first, second = python.branch(), python.branch()
    assert first.run("os._exit(9)")["exit_code"] == 9
    assert python.run("os.wait()")["error"]["type"] == "ChildProcessError"
    notebook.server.request("DELETE", python.path)
    assert second.run("while True: pass", timeout_s=0.2)["status"] == "timeout"
    assert second.value("kept") == 1
    assert second.run("os._exit(5)")["exit_code"] == 5


def test_twins_draw_different_numbers(python):
    python.ok("import random, numpy, pandas; frame = pandas.DataFrame({'a': range(1000)})")
    contexts = [python, python.branch(), python.branch()]
    draws = [context.value("random.random(), numpy.random.rand()") for context in contexts]
    assert len({number for draw in draws for number in draw}) == 6
    contexts[1].ok("frame.loc[:, 'a'] = 0")
    assert [context.value("frame.a.sum()") for context in contexts] == [499500, 0, 499500]


def test_twin_has_its_own_event_loop(python):
    python.ok("""
        import asyncio
        queue = asyncio.Queue()
        waiter = asyncio.create_task(queue.get())
        await asyncio.sleep(0)
    """)
    twin = python.branch()
    for context in (twin, python):
        code = f"queue.put_nowait({context.name!r})\nawait asyncio.to_thread(str, await waiter)"
        assert context.value(code) == context.name
    assert twin.branch().value("await asyncio.to_thread(int)") == 0


def test_twin_has_its_own_place_in_open_files(python):
    python.ok("""
        open("in", "w").write("abcdef")
        source, log = open("in", "rb", buffering=0), open("log", "a")
        source.read(2), log.write("once")
    """)
    twin = python.branch()
    for context in (twin, python):
        assert context.value("log.flush(); source.read(2).decode()") == "cd"
    assert python.value("open('log').read()") == "once"


def test_live_threads_are_refused(python, notebook):
    python.ok("""
        import threading
        stop = threading.Event()
        worker = threading.Thread(target=stop.wait, name="poller")
        worker.start()
    """)
    status, error = refused(python)
    assert (status, error["code"]) == (409, "unsafe_to_branch") and "poller" in error["message"]
    assert len(notebook.listed()) == 1
    python.ok("stop.set(); worker.join()")
    assert python.branch().value("stop.is_set()") is True


def test_a_librarys_threads_are_refused(python):
    python.ok("""
        import ctypes
        libc = ctypes.CDLL(None)
        libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
    """)
    status, error = refused(python)
    assert (status, error["code"]) == (409, "unsafe_to_branch") and "library" in error["message"]
    assert python.value("1") == 1


def test_other_refusals(python, javascript):
    python.ok("import os")
    javascript.ok("1")
    assert refused(javascript)[0] == 400
    assert refused(python, name="a b")[0] == 400
    assert refused(python, name=javascript.name)[1]["code"] == "exists"
    python.run("os._exit(1)")
    assert "crashed" in refused(python)[1]["message"]


def test_branching_at_the_process_limit_loses_nothing(each_server):
    with Notebook(each_server, limits={"processes": 6}) as notebook:
        parent = notebook.context()
        parent.ok("kept = 1")
        responses = [parent.post("branch", {}) for _ in range(8)]
        assert responses[0].status == 201
        assert responses[-1].json["error"]["code"] == "branch_failed"
        assert parent.value("kept") == 1
