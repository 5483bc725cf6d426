/** The template, and what makes each of its forks start like a fresh Node. */
"use strict";

const crypto = require("node:crypto");
const fs = require("node:fs");
const v8 = require("node:v8");
const { Channel, FRAME_RESULT } = require("./hutch_channel.js");
const { call, isEsModule, requireMain, WORKSPACE } = require("./hutch_program.js");

/**
 * serve forks for ever, and returns in each fork with whether there is time to rehearse.
 * @type {{serve: (seed: number) => boolean, finish: import('./hutch_program.js').Finish}}
 */
const native = require(`${__dirname}/hutch_template.node`);

const WARM_UP_ROUNDS = 20;
const REHEARSAL = JSON.stringify({
  file: `${__dirname}/hutch_rehearsal.js`,
  lenient: false,
  env: {},
  arguments: { name: "row", values: [1, 2.5, 3] },
});

/**
 * Resolves only in a fork, which is locked down in a sandbox of its own.
 * @param {string[]} preloads
 */
async function becomeFork(preloads) {
  const seed = Number(/--random-seed=(\d+)/.exec(process.execArgv.join(" "))?.[1]);
  v8.setFlagsFromString("--random-seed=0");
  process.execArgv.length = 0;

  const restorers = standInForGenerators();
  for (const name of preloads) require(name);
  for (let round = 0; round < WARM_UP_ROUNDS; round++) await rehearse();

  const hasTime = native.serve(seed);

  for (const restore of restorers) restore();
  forgetTemplate();
  if (hasTime) await rehearse();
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

function forgetTemplate() {
  Object.defineProperty(process, "pid", { value: Number(fs.readlinkSync("/proc/self")) });
  process.chdir(WORKSPACE); // process.cwd caches its answer
  const { uptime } = process;
  const start = uptime();
  process.uptime = () => uptime() - start;
}

async function rehearse() {
  /** @type {import('./hutch_channel.js').Request} */
  const request = JSON.parse(Buffer.from(REHEARSAL).toString());
  const source = fs.readFileSync(request.file, "utf8");
  isEsModule(source);
  const channel = new Channel();
  channel.add(FRAME_RESULT, await call(requireMain(request.file, source), request));
  channel.take();
  clearTimeout(setTimeout(rehearse, 1000).unref());
  delete require.cache[request.file];
}

module.exports = { becomeFork, finish: native.finish };
