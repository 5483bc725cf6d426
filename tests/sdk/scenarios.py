"""Prints what tests/e2e/test_sdks.py expects, through the blocking or the asyncio classes."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import os
import sys
from dataclasses import dataclass

import hutch as sdk

# More than the uploads that a server keeps.
CROWD = 12
IS_ASYNC = sys.argv[1] == "asyncio"
Client, Agent = (sdk.AsyncHutch, sdk.AsyncPlanAgent) if IS_ASYNC else (sdk.Hutch, sdk.PlanAgent)
NAME = "a b/é&?#%+.bin"


def show(name, *values):
    print(f"{name}:", *values)


async def done(value):
    assert inspect.isawaitable(value) == IS_ASYNC
    return await value if IS_ASYNC else value


@contextlib.asynccontextmanager
async def scope(thing):
    async with contextlib.AsyncExitStack() as stack:
        yield await stack.enter_async_context(thing) if IS_ASYNC else stack.enter_context(thing)


async def failure(action):
    try:
        await done(action())
    except sdk.HutchError as error:
        return error
    raise AssertionError("it succeeded")


def kind(error):
    return type(error).__name__.removesuffix("Error")


async def runs(hutch):
    code = "def main(snake_case): return {'snake_case': snake_case + open('in').read()}"
    ran = await done(hutch.run(code, arguments={"snake_case": "é"}, files={"in": "😀"}))
    show("run", ran.result["snake_case"])
    code = "cat; echo $A; mkdir -p artifacts; printf hi > artifacts/a.txt"
    ran = await done(hutch.run(code, "bash", stdin="in", env={"A": "b"}, network="off"))
    show("bash", ran.stdout.strip(), ran.artifacts[0].content.decode())
    show("bytes", (await done(hutch.run(r"printf '\377'", "bash"))).stdout_bytes.hex())
    ran = await done(hutch.run("1 / 0"))
    show("failed", ran.error.type, kind(await failure(ran.check)))
    show("limit", (await done(hutch.run("sleep 60", "bash", limits={"timeout_s": 0.05}))).status)
    pieces = []
    await done(hutch.run("print('é' * 200000, end='')", on_output=pieces.append))
    show("stream", "".join(piece.text for piece in pieces).count("é"))


async def cancelling(hutch):
    def stop(_):
        if not IS_ASYNC:
            raise asyncio.CancelledError
        task.cancel()

    async def sleep():
        await done(hutch.run("echo; sleep 600", "bash", on_output=stop, limits={"timeout_s": 600}))

    task = asyncio.create_task(sleep())
    await asyncio.wait([task])
    while (await done(hutch.request("GET", "/v1/status")))["running"]:
        await asyncio.sleep(0.02)
    show("cancelled", task.cancelled())


async def sandboxes(hutch):
    async with scope(await done(hutch.create_sandbox(labels={"my_label": "a&b"}))) as box:
        [listed] = await done(hutch.list_sandboxes({"my_label": "a&b"}))
        show("listed", listed.labels["my_label"])
        show("exec", (await done(box.exec(["printf", "%s", "$A; b"]))).stdout)
        await done(box.session().run("cd /tmp; A=kept"))
        show("session", (await done(box.session().run("printf $A$PWD"))).output)
        await done(box.context().run("x = 41"))
        show("context", (await done(box.context().run("x + 1"))).result)
        await done(box.context().restart())
        show("restarted", (await done(box.context().run("x"))).error.type)
        await done(box.files.write(NAME, bytes(3_000_000)))
        await done(box.files.move(NAME, NAME + "2"))
        [entry] = await done(box.files.list("a b"))
        show("files", entry.name, len(await done(box.files.read(NAME + "2"))))
        await done(box.files.remove("a b", recursive=True))
        show("removed", kind(await failure(lambda: box.files.stat("a b"))))
        process = await done(box.start(["cat"], keep_stdin=True))
        await done(process.write("fed", close=True))
        show("process", (await done(process.wait())).stdout)
        show("states", (await done(box.pause())).state, (await done(box.resume())).state)
    show("closed", (await failure(hutch.sandbox(box.id).info)).code)
    show("name", kind(await failure(lambda: hutch.delete_snapshot("../status"))))
    show("refused", kind(await failure(lambda: hutch.run("", limits={"memory_mb": -1}))))


@dataclass
class Order:
    city: str
    items: list[str]


@dataclass
class Mood:
    glad: bool


async def plans(hutch):
    def getOrder(number: int) -> Order:
        """Finds an order"""
        if number != 17:
            raise LookupError("no such order")
        return Order("Oslo", ["hay"])

    features = [
        sdk.InvokeFunction(getOrder),
        sdk.SynthesizedFunction("mood", "Judges an order", args=Order, return_type=Mood),
        sdk.CodeInterpreter(env={"A": "b"}),
    ]
    model = sdk.Model("own", os.environ["MODEL_URL"], "own-key")
    async with scope(Agent(model, features, client=hutch)) as agent:
        steps = []
        answer = await done(agent.execute_plan("order 17", on_step=steps.append))
        show("features", answer["result"])
        show("steps", *(step.function_name for step in steps if step.status == "ok"))
        error = await failure(lambda: agent.execute_plan("order 18"))
        show("thrown", error.plan.error.type, error.__cause__)


async def agents(hutch):
    os.makedirs("project", exist_ok=True)
    with open("project/answer", "w") as file:
        file.write("old\n")
    options = {"recipe": os.environ["RECIPE"], "model": {"mode": "controller"}}
    run = await done(hutch.start_agent("toy", "shout", project="project", **options))
    ended = await done(run.control(lambda call: call.request["messages"][0]["content"].upper()))
    show("controlled", ended.status, ended.model_calls, *ended.patch.splitlines()[-2:])
    run = await done(hutch.start_agent("toy", "again", batch=sys.argv[1], **options))
    events = hutch.model_events(batch=sys.argv[1])
    event = await anext(events) if IS_ASYNC else next(events)
    delivered = await done(hutch.answer(event.id, {"role": "assistant", "content": "batched"}))
    log = []
    await done(run.wait(on_log=log.append))
    show("batch", event.event, delivered, "batched" in "".join(log))

    def start(_):
        return hutch.start_agent("toy", "crowd", project=b"no tar", **options)

    if IS_ASYNC:
        crowd = await asyncio.gather(*map(start, range(CROWD)))
    else:
        with concurrent.futures.ThreadPoolExecutor(CROWD) as pool:
            crowd = list(pool.map(start, range(CROWD)))
    for run in reversed(crowd):
        await done(run.cancel())
    show("crowd", len({run.id for run in crowd}))


async def main():
    async with scope(Client()) as hutch:
        if sys.argv[2] == "all":
            for scenario in (runs, cancelling, sandboxes, plans, agents):
                await scenario(hutch)
            return
        try:
            show("found", (await done(hutch.request("GET", "/v1/status")))["url"])
        except sdk.HutchError as error:
            show(kind(error), error)


asyncio.run(main())
