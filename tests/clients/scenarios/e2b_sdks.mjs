// E2B's JavaScript SDKs, with a driver like driver.py. It is run from a copy that has them in a
// node_modules beside it. Sandboxes may reach only TARGET_PORT, a server on loopback.
import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import * as e2b from "e2b";

const { Sandbox } = e2b;
const same = assert.deepEqual;

async function until(condition) {
  const deadline = Date.now() + 60_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, "gave up waiting");
    await sleep(20);
  }
}

async function using(creation, use) {
  const sandbox = await creation;
  try {
    await use(sandbox);
  } finally {
    await sandbox.kill();
  }
}

const checks = {
  async create_list_and_kill() {
    const metadata = { "a b&c": `${randomUUID()} =+%20/é` };
    const sandbox = await Sandbox.create({ metadata, timeoutMs: 500_000 });
    const info = await sandbox.getInfo();
    same([info.metadata, info.state, info.templateId], [metadata, "running", "base"]);
    same(Math.round((info.endAt - info.startedAt) / 1000), 500);
    const listed = await Sandbox.list({ query: { metadata } }).nextItems();
    same(listed.map((each) => each.sandboxId), [sandbox.sandboxId]);
    assert.ok((await sandbox.getMetrics())[0].memUsed > 0);
    assert.match(sandbox.getHost(8000), /^8000-[a-z0-9]+\.localhost:\d+$/);
    same([await sandbox.isRunning(), await sandbox.kill()], [true, true]);
    same([await sandbox.isRunning(), await sandbox.kill()], [false, false]);
    await assert.rejects(sandbox.commands.run("true"), e2b.SandboxNotRunningError);
    await assert.rejects(sandbox.files.exists("a"), e2b.SandboxNotRunningError);
    await assert.rejects(sandbox.files.read("a"), e2b.SandboxNotRunningError);
    await assert.rejects(Sandbox.connect(sandbox.sandboxId), e2b.SandboxNotFoundError);
    await assert.rejects(Sandbox.create({ apiKey: "e2b_00" }), e2b.AuthenticationError);
  },

  async pause_snapshot_and_timeout() {
    await using(Sandbox.create(), async (sandbox) => {
      await sandbox.files.write("file", "kept");
      same([await sandbox.pause(), await sandbox.pause()], [true, false]);
      const { snapshotId } = await (await Sandbox.connect(sandbox.sandboxId)).createSnapshot();
      await using(Sandbox.create(snapshotId), async (copy) => {
        same(await copy.files.read("file"), "kept");
      });
      same(await Sandbox.deleteSnapshot(snapshotId), true);
      await assert.rejects(sandbox.fork(), /fork .* not supported/);
      await sandbox.setTimeout(1000);
      await until(async () => !(await sandbox.isRunning()));
    });
  },

  async network() {
    await using(Sandbox.create(), async (sandbox) => {
      const command = `head -1 </dev/tcp/127.0.0.1/${process.env.TARGET_PORT}`;
      const reach = () => sandbox.commands.run(command);
      same((await reach()).stdout, "127.0.0.1\n");
      await sandbox.updateNetwork({ denyOut: [e2b.ALL_TRAFFIC] });
      await assert.rejects(reach(), e2b.CommandExitError);
    });
  },

  async commands() {
    await using(Sandbox.create(), async ({ commands }) => {
      const result = await commands.run("echo $A; pwd >&2", { envs: { A: "é" } });
      same([result.stdout, result.stderr, result.exitCode], ["é\n", "/home/user\n", 0]);
      await assert.rejects(commands.run("exit 3"), { exitCode: 3 });
      await assert.rejects(commands.run("true", { cwd: "/missing" }), e2b.InvalidArgumentError);
      await assert.rejects(commands.run("sleep 600", { timeoutMs: 300 }), e2b.TimeoutError);
      await until(async () => (await commands.list()).length === 0);

      const first = await commands.run("cat", { background: true, stdin: true });
      await first.disconnect();
      const again = await commands.connect(first.pid);
      await commands.sendStdin(first.pid, "one ");
      const input = commands.streamInput(first.pid);
      await input.send("two");
      await until(() => again.stdout === "one two");
      await input.close();
      await commands.closeStdin(first.pid);
      same((await again.wait()).exitCode, 0);

      const sleeper = await commands.run("sleep 600", { background: true });
      same(await sleeper.kill(), true);
      await assert.rejects(sleeper.wait(), { exitCode: -1 });
      same(await sleeper.kill(), false);
    });
  },

  async terminal() {
    await using(Sandbox.create(), async ({ pty }) => {
      let screen = "";
      const onData = (bytes) => void (screen += Buffer.from(bytes));
      const terminal = await pty.create({ cols: 80, rows: 24, onData });
      await pty.resize(terminal.pid, { cols: 101, rows: 31 });
      await pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
      await terminal.wait();
      assert.match(screen, /31 101\r\n/);
    });
  },

  async files() {
    await using(Sandbox.create(), async ({ files }) => {
      const content = randomBytes(1 << 20);
      await files.write("packed", new Blob([content]), { gzip: true });
      await files.write("streamed", new Blob([content]).stream(), { metadata: { a: "b" } });
      for (const path of ["packed", "streamed"]) {
        assert.ok(content.equals(await files.read(path, { format: "bytes" })), path);
      }
      const info = await files.getInfo("streamed");
      same([info.size, info.type, info.metadata], [1 << 20, "file", { a: "b" }]);
      await files.write([
        { path: "d/é.txt", data: "héllo" },
        { path: "d/e/empty", data: "" },
      ]);
      same([await files.read("d/é.txt"), await files.read("d/e/empty")], ["héllo", ""]);
      same([await files.makeDir("x"), await files.makeDir("x")], [true, false]);
      await files.rename("d", "x/d");
      same((await files.list("x/d")).map((entry) => entry.type), ["dir", "file"]);
      await files.remove("x");
      same(await files.exists("x"), false);
      await assert.rejects(files.read("x"), e2b.FileNotFoundError);
    });
  },

  async signed_urls_and_watch() {
    await using(Sandbox.create(), async (sandbox) => {
      const events = [];
      const watcher = await sandbox.files.watchDir(".", (event) => void events.push(event));
      const body = new FormData();
      body.append("file", new Blob(["signed"]), "ignored");
      same((await fetch(await sandbox.uploadUrl("a b+c"), { method: "POST", body })).status, 200);
      const url = await sandbox.downloadUrl("a b+c", { useSignatureExpiration: 600 });
      same(await (await fetch(url)).text(), "signed");
      await until(() => events.some(({ name, type }) => name === "a b+c" && type === "write"));
      await watcher.stop();
    });
  },

  async cells_and_contexts() {
    await using(Interpreter.create(), async (sandbox) => {
      const cell = await sandbox.runCode("print('a'); x = 21; x * 2");
      same([cell.logs.stdout, cell.text, cell.executionCount], [["a\n"], "42", 1]);
      same((await sandbox.runCode("y")).error.name, "NameError");
      const context = await sandbox.createCodeContext({ language: "javascript", cwd: "/tmp" });
      const code = "import { cwd } from 'node:process'; console.log(await cwd())";
      same((await sandbox.runCode(code, { context })).logs.stdout, ["/tmp\n"]);
      same((await sandbox.listCodeContexts()).length, 3);
      await sandbox.restartCodeContext(context);
      same((await sandbox.runCode("cwd", { context })).error.name, "ReferenceError");
      await sandbox.removeCodeContext(context);
      await assert.rejects(sandbox.runCode("1", { context }), e2b.NotFoundError);
      const endless = sandbox.runCode("import time; time.sleep(600)", { timeoutMs: 300 });
      await assert.rejects(endless, e2b.TimeoutError);
      same((await sandbox.runCode("x")).text, "21");
    });
  },

  async a_kill_in_the_middle_of_a_stream() {
    const first = await Sandbox.create();
    const command = first.commands.run("echo begun; sleep 600", { onStdout: () => first.kill() });
    await assert.rejects(command, e2b.SandboxNotRunningError);
    const second = await Interpreter.create();
    const cell = second.runCode("print(1)\n!sleep 600", { onStdout: () => second.kill() });
    await assert.rejects(cell, /killed/);
  },
};

const config = new e2b.ConnectionConfig();
for (const url of [config.apiUrl, config.sandboxUrl]) {
  same(url, process.env.E2B_API_URL);
  assert.match(url, /^http:\/\/127\.0\.0\.1:/);
}
for await (const name of createInterface({ input: process.stdin })) {
  const failure = await checks[name]().catch((error) => error.stack);
  console.log(JSON.stringify(failure ?? null));
}
process.exit();
