/** The template, and what makes each of its forks start like a fresh Node. */
"use strict";

const { Console } = require("node:console");
const crypto = require("node:crypto");
const { EventEmitter } = require("node:events");
const fs = require("node:fs");
const { Writable } = require("node:stream");
const v8 = require("node:v8");
const { compileFunction, runInNewContext } = require("node:vm");
const { Channel } = require("./hutch_channel.js");
const { run, WORKSPACE } = require("./hutch_program.js");
const { Reporter } = require("./hutch_reporter.js");

/**
 * serve forks for ever, and returns in each fork with whether there is time to rehearse.
 * @type {{serve: (seed: number) => boolean, finish: import('./hutch_reporter.js').Finish}}
 */
const native = require(`${__dirname}/hutch_template.node`);

const WARM_UP_ROUNDS = 20;
const SETTLING_ROUNDS = 3;
const SETTLING_MS = 10;
const REHEARSAL_FILE = `${__dirname}/hutch_rehearsal.js`;
const REHEARSAL = JSON.stringify({
  file: "hutch_rehearsal.js",
  lenient: false,
  env: {},
  arguments: { name: "row", values: [1, 2.5, 3] },
});

const { uptime } = process;
let startedAt = 0;

/**
 * Resolves only in a fork, locked down in a sandbox of its own, with the way to end it.
 * @param {string[]} preloads
 */
async function becomeFork(preloads) {
  const seed = Number(/--random-seed=(\d+)/.exec(process.execArgv.join(" "))?.[1]);
  v8.setFlagsFromString("--random-seed=0");
  process.execArgv.length = 0;
  process.uptime = () => uptime() - startedAt;

  const restorers = standInForGenerators();
  for (const name of preloads) require(name);
  // Otherwise a function just short of V8's thresholds would cross them in every fork.
  v8.setFlagsFromString("--always-sparkplug --no-lazy-feedback-allocation");
  await warmUp();
  collectGarbage();
  await settle();
  v8.setFlagsFromString("--no-always-sparkplug --lazy-feedback-allocation");

  const hasTime = native.serve(seed);

  for (const restore of restorers) restore();
  renewProcess(WORKSPACE);
  if (hasTime) await rehearse();
  return native.finish;
}

/** These generators keep state from their first use, which every fork would inherit. */
function standInForGenerators() {
  const { randomUUID } = crypto;
  const random = () => crypto.randomBytes(6).readUIntBE(0, 6) / 2 ** 48;
  /** @param {any[]} args ([min, ]max[, callback]) */
  const randomInt = (...args) => {
    const callback = typeof args.at(-1) === "function" ? args.pop() : undefined;
    const [min, max] = args.length > 1 ? args : [0, args[0]];
    const value = min + Math.floor(random() * (max - min));
    return callback ? process.nextTick(callback, undefined, value) : value;
  };
  return [
    standIn(Math, "random", random),
    standIn(crypto, "randomInt", randomInt),
    standIn(crypto, "randomUUID", () => randomUUID({ disableEntropyCache: true })),
  ];
}

/**
 * Replaces a method until the returned function is called. A library that captured the
 * replacement is forwarded to the real method from then on.
 * @param {any} owner
 * @param {string} name
 * @param {(...args: any[]) => unknown} replacement
 */
function standIn(owner, name, replacement) {
  const real = owner[name];
  let target = replacement;
  owner[name] = (/** @type {unknown[]} */ ...args) => target(...args);
  return () => {
    owner[name] = target = real;
  };
}

/**
 * Renews what Node worked out once, as it started.
 * @param {string} folder
 */
function renewProcess(folder) {
  Object.defineProperty(process, "pid", { value: Number(fs.readlinkSync("/proc/self")) });
  process.chdir(folder); // process.cwd caches its answer
  startedAt = uptime();
}

/** Compiles what Node would otherwise compile lazily in every fork. */
async function warmUp() {
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  new Console(nowhere).log("%s", "text", 1, { list: [true, null] });
  process.stdout.write("");
  compileFunction("");
  await import("node:fs");
  await import(REHEARSAL_FILE);
  for (let round = 0; round < WARM_UP_ROUNDS; round++) {
    standIn({}, "method", () => {})();
    renewProcess(".");
    await rehearse();
  }
}

/** A collection that fell due in a fork would copy most of the heap, in every fork. */
function collectGarbage() {
  v8.setFlagsFromString("--expose-gc");
  runInNewContext("gc")();
  v8.setFlagsFromString("--no-expose-gc");
  }

/** Lets V8's other threads finish sweeping and compiling, or every fork would finish that itself. */
async function settle() {
  for (let round = 0; round < SETTLING_ROUNDS; round++) {
    await new Promise((resolve) => setTimeout(resolve, SETTLING_MS));
    await rehearse();
  }
}

async function rehearse() {
  const events = new EventEmitter();
  const source = fs.openSync(REHEARSAL_FILE, "r");
  const frames = new Channel();
  frames.add(0, REHEARSAL);
  let unread = frames.take().subarray(4); // a request is a frame without the type
  const channel = new Channel((bytes) => {
    fs.readSync(source, bytes, 0, bytes.length, null); // only to exercise the call
    const size = unread.copy(bytes);
    unread = unread.subarray(size);
    return size;
  });
  await run(channel.readRequest(), new Reporter(channel, () => {}, events), __dirname);
  await new Promise(setImmediate);
  events.emit("beforeExit", 0);
  events.emit("exit", 0);
  fs.closeSync(source);
  delete require.cache[REHEARSAL_FILE];
}

module.exports = { becomeFork };
