/** Prints what tests/e2e/test_sdks.py expects. */

import { mkdirSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import * as sdk from "hutch-sdk";
import { z } from "zod";

const NAME = "a b/é&?#%+.bin";

const show = (name: string, ...values: unknown[]) => console.log(`${name}: ${values.join(" ")}`);
const kind = (error: Error) => error.name.replace(/Error$/, "");

async function failure<E extends Error>(action: () => unknown): Promise<E> {
  try {
    await action();
  } catch (error) {
    return error as E;
  }
  throw new Error("it succeeded");
}

async function runs(hutch: sdk.Hutch) {
  const language = "bash";
  const called = await hutch.run<{ snake_case: string }>(
    "def main(snake_case): return {'snake_case': snake_case + open('in').read()}",
    { arguments: { snake_case: "é" }, files: { in: "😀" } },
  );
  show("run", called.result.snake_case);
  const code = "cat; echo $A; mkdir -p artifacts; printf hi > artifacts/a.txt";
  const ran = await hutch.run(code, { language, stdin: "in", env: { A: "b" }, network: "off" });
  show("bash", ran.stdout.trim(), ran.artifacts[0].content);
  show("bytes", (await hutch.run("printf '\\377'", { language })).stdoutBytes?.[0].toString(16));
  const failed = await hutch.run("1 / 0");
  show("failed", failed.error?.type, kind(await failure(() => sdk.check(failed))));
  show("limit", (await hutch.run("sleep 60", { language, limits: { timeoutS: 0.05 } })).status);
  let text = "";
  await hutch.run("print('é' * 200000, end='')", { onOutput: (piece) => (text += piece.text) });
  show("stream", text.split("é").length - 1);
}

async function cancelling(hutch: sdk.Hutch) {
  const aborter = new AbortController();
  const error = await failure(() =>
    hutch.run("echo; sleep 600", {
      language: "bash",
      limits: { timeoutS: 600 },
      signal: aborter.signal,
      onOutput: () => aborter.abort(),
    }),
  );
  while ((await hutch.request<{ running: number }>("GET", "/v1/status")).running) await sleep(20);
  show("cancelled", error === aborter.signal.reason);
}

async function inSandbox(hutch: sdk.Hutch) {
  await using box = await hutch.createSandbox({ labels: { my_label: "a&b" } });
  show("listed", ...(await hutch.listSandboxes({ my_label: "a&b" })).map((s) => s.labels.my_label));
  show("exec", (await box.exec(["printf", "%s", "$A; b"])).stdout);
  await box.session().run("cd /tmp; A=kept");
  show("session", (await box.session().run("printf $A$PWD")).output);
  await box.context().run("x = 41");
  show("context", (await box.context().run("x + 1")).result);
  await box.context().restart();
  show("restarted", (await box.context().run("x")).error?.type);
  await box.files.write(NAME, new Uint8Array(3_000_000));
  await box.files.move(NAME, `${NAME}2`);
  show("files", (await box.files.list("a b"))[0].name, (await box.files.read(`${NAME}2`)).length);
  await box.files.remove("a b", { recursive: true });
  show("removed", kind(await failure(() => box.files.stat("a b"))));
  const cat = await box.start(["cat"], { keepStdin: true });
  await cat.write("fed", { close: true });
  show("process", (await cat.wait()).stdout);
  show("states", (await box.pause()).state, (await box.resume()).state);
  return box.id;
}

async function sandboxes(hutch: sdk.Hutch) {
  const id = await inSandbox(hutch);
  show("closed", (await failure<sdk.ApiError>(() => hutch.sandbox(id).info())).code);
  show("name", kind(await failure(() => hutch.deleteSnapshot("../status"))));
  show("refused", kind(await failure(() => hutch.run("", { limits: { memoryMb: -1 } }))));
}

async function plans(client: sdk.Hutch) {
  const order = z.object({ city: z.string(), items: z.array(z.string()) });
  const features = [
    sdk.invokeFunction({
      name: "getOrder",
      description: "Finds an order",
      args: z.object({ number: z.int() }),
      returnType: order,
      resolve: async ({ number }) => {
        if (number !== 17) throw new Error("no such order");
        return { city: "Oslo", items: ["hay"] };
      },
    }),
    sdk.synthesizedFunction({
      name: "mood",
      description: "Judges an order",
      args: order,
      returnType: { type: "object", properties: { glad: { type: "boolean" } }, required: ["glad"] },
    }),
    sdk.codeInterpreter({ env: { A: "b" } }),
  ];
  const model = { name: "own", url: process.env.MODEL_URL, key: "own-key" };
  await using agent = new sdk.PlanAgent({ model, features, client });
  const steps: string[] = [];
  const onStep = (step: sdk.Step) => step.status === "ok" && steps.push(step.functionName);
  show("features", (await agent.executePlan<{ result: string }>("order 17", { onStep })).result);
  show("steps", ...steps);
  const error = await failure<sdk.PlanError>(() => agent.executePlan("order 18"));
  show("thrown", error.plan.error?.type, (error.cause as Error).message);
}

async function agents(hutch: sdk.Hutch) {
  mkdirSync("project", { recursive: true });
  writeFileSync("project/answer", "old\n");
  const options = { recipe: process.env.RECIPE, model: { mode: "controller" } } as const;
  const first = await hutch.startAgent("toy", "shout", { ...options, project: "project" });
  const { status, modelCalls, patch } = await first.control(({ request }) =>
    (request.messages as { content: string }[])[0].content.toUpperCase(),
  );
  show("controlled", status, modelCalls, ...String(patch).trim().split("\n").slice(-2));
  const second = await hutch.startAgent("toy", "again", { ...options, batch: "typescript" });
  for await (const event of hutch.modelEvents({ batch: "typescript" })) {
    if (event.event !== "request") continue;
    const delivered = await hutch.answer(event.id, { role: "assistant", content: "batched" });
    let log = "";
    await second.wait({ onLog: (text) => (log += text) });
    show("batch", event.event, delivered, log.includes("batched"));
    break;
  }
  // More than the uploads that a server keeps.
  const start = () =>
    hutch.startAgent("toy", "crowd", { ...options, project: Buffer.from("no tar") });
  const crowd = await Promise.all(Array.from({ length: 12 }, start));
  for (const run of crowd.reverse()) await run.cancel();
  show("crowd", new Set(crowd.map((run) => run.id)).size);
}

await using hutch = new sdk.Hutch();
if (process.argv[2] === "all") {
  for (const scenario of [runs, cancelling, sandboxes, plans, agents]) await scenario(hutch);
} else {
  await hutch.request<{ url: string }>("GET", "/v1/status").then(
    ({ url }) => show("found", url),
    (error) => show(kind(error), error.message),
  );
}
