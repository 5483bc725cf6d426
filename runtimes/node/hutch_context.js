/**
 * A context: runs cells one after another in one global scope.
 * src/engine/context_wire.h describes the conversation.
 */
"use strict";

const { Buffer } = require("node:buffer");
const { writeSync } = require("node:fs");
const { syncBuiltinESMExports } = require("node:module");
const { Socket } = require("node:net");
const process = require("node:process");
const timers = require("node:timers");
const promisedTimers = require("node:timers/promises");
const { inspect, types } = require("node:util");
const { runInThisContext } = require("node:vm");
const { HELPER, rewrite } = require("./hutch_cell.js");
const { Channel, CHANNEL_FD, FRAME_ERROR, FRAME_RESULT } = require("./hutch_channel.js");
const { bundleOf, cleanStack, describeError, describeValue } = require("./hutch_display.js");
const { declare, modules, pick, provideModuleNames, seal } = require("./hutch_globals.js");
const { Interrupts } = require("./hutch_interrupts.js");

const FRAME_OPEN = 32;
const FRAME_DISPLAY = 33;
const FRAME_DISPLAY_END = 34;
const FRAME_DONE = 35;
const EXIT_INTERRUPTED = 130;
const MAX_KEPT_SOURCES = 1000;
const FULL_CHANNEL_PAUSE_MS = 0.2;
const LATE_SIGNAL_MS = 500;
const TIMERS_BEFORE_SWEEP = 1024;
const { parse, stringify } = JSON;
const { clearTimeout, setImmediate, setTimeout } = timers;

/** @typedef {[type: number, text: string]} Frame */
/**
 * @typedef {object} Request
 * @property {string} code
 * @property {number} count
 * @property {number} room
 * @property {boolean} follows_signal
 * @property {Record<string, string>} env
 */

/** @type {Map<string, string>} */
const sources = new Map();
/** @type {Cell | undefined} */
let running;
/** @type {Interrupts} */
let interrupts;
let hasHeardInterrupt = false;
/** @type {(() => void) | undefined} */
let beginHeldCell;

/** @param {Frame[]} frames */
function send(...frames) {
  interrupts.shield(() => {
    const channel = new Channel();
    for (const [type, text] of frames) channel.add(type, text);
    const bytes = channel.take();
    for (let sent = 0; sent < bytes.length; ) {
      try {
        sent += writeSync(CHANNEL_FD, bytes, sent);
      } catch (/** @type {any} */ error) {
        if (error.code !== "EAGAIN") process.exit(1);
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, FULL_CHANNEL_PAUSE_MS);
      }
    }
  });
}

function cpuMicroseconds() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

class Cell {
  #request;
  #replaced;
  #began = cpuMicroseconds();
  #isAbandoned = false;
  /** @type {any[]} */
  #timers = [];
  #sweepAt = TIMERS_BEFORE_SWEEP;

  /** @param {Request} request */
  constructor(request) {
    this.#request = request;
    this.#replaced = Object.keys(request.env).map((name) => ({ name, value: process.env[name] }));
    Object.assign(process.env, request.env);
  }

  async run() {
    try {
      const [last, isAwaited] = (await this.#start()) ?? [];
      const value = isAwaited && types.isPromise(last) ? await this.guard(last) : last;
      if (value === undefined) return this.#finishSoon([], 0);
      const { result, isText, bundle } = describeValue(value, this.#request.room);
      /** @type {Frame[]} */
      const frames = [
        [FRAME_RESULT, result],
        [FRAME_DISPLAY, bundle],
        [FRAME_DISPLAY_END, "result"],
      ];
      return this.#finishSoon(frames, 0, isText);
    } catch (error) {
      return this.#finishSoon([[FRAME_ERROR, describeError(error, sources)]], 1);
    }
  }

  /** Nothing can unwind a cell that awaits, so it is never resumed, and its timers are cleared. */
  interrupt() {
    this.#isAbandoned = true;
    for (const timer of this.#timers) clearTimeout(timer);
    const report = stringify({ type: "Interrupted", message: "the cell was interrupted" });
    this.#finish([[FRAME_ERROR, report]], EXIT_INTERRUPTED);
  }

  /** @param {NodeJS.Timeout} timer */
  own(timer) {
    if (this.#timers.push(timer) < this.#sweepAt) return;
    this.#timers = this.#timers.filter((kept) => !kept._destroyed);
    this.#sweepAt = 2 * this.#timers.length + TIMERS_BEFORE_SWEEP;
  }

  /** @param {unknown} awaited */
  guard = (awaited) =>
    new Promise((resolve, reject) => {
      Promise.resolve(awaited).then(
        (value) => this.#isAbandoned || resolve(value),
        (error) => this.#isAbandoned || reject(error),
      );
    });

  /** @param {AsyncIterable<unknown>} items */
  async *guardEach(items) {
    for await (const item of items) yield this.guard(item);
    await this.guard(undefined);
  }

  /** @returns {Promise<[unknown, boolean] | undefined>} */
  #start() {
    const filename = `<cell ${this.#request.count}>`;
    const source = this.#request.code.replace(/^\ufeff/, "");
    sources.set(filename, source);
    sources.delete(`<cell ${this.#request.count - MAX_KEPT_SOURCES}>`);
    provideModuleNames();
    const { names, functions, main } = rewrite(source, filename);
    const options = { filename, lineOffset: -1, displayErrors: false };
    const body = runInThisContext(main, options);
    declare(names);
    if (functions) runInThisContext(functions, options);
    const helper = { guard: this.guard, guardEach: this.guardEach, pick, seal };
    return body(Object.setPrototypeOf(helper, modules));
  }

  /**
   * One turn later, so that what the cell left for its promises to print is still its own.
   * @param {Frame[]} frames
   * @param {number} exitCode
   */
  #finishSoon(frames, exitCode, isText = false) {
    setImmediate(() => interrupts.isComing || this.#finish(frames, exitCode, isText));
  }

  /**
   * @param {Frame[]} frames
   * @param {number} exitCode
   */
  #finish(frames, exitCode, isText = false) {
    if (running !== this) return;
    running = undefined;
    for (const { name, value } of this.#replaced) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    const done = {
      exit_code: exitCode,
      is_text: isText,
      cpu_us: cpuMicroseconds() - this.#began,
      peak_memory_kb: process.resourceUsage().maxRSS,
    };
    send(...frames, [FRAME_DONE, stringify(done)]);
  }
}

/** Lets an interrupted cell take its timers with it. */
function watchTimers() {
  for (const name of /** @type {const} */ (["setTimeout", "setInterval"])) {
    const watched = new Proxy(timers[name], {
      apply(real, self, parts) {
        const timer = Reflect.apply(real, self, parts);
        running?.own(timer);
        return timer;
      },
    });
    for (const owner of [globalThis, timers]) Reflect.set(owner, name, watched);
  }
  promisedTimers.setTimeout = new Proxy(promisedTimers.setTimeout, {
    apply(real, self, parts) {
      const promise = Reflect.apply(real, self, parts);
      return running ? running.guard(promise) : promise;
    },
  });
  syncBuiltinESMExports();
}

/**
 * Shows a value in its richest forms. With {raw: true}, it is a MIME bundle.
 * @param {unknown} value
 * @param {{raw?: boolean}} [options]
 */
function display(value, options) {
  send([FRAME_DISPLAY, bundleOf(value, options?.raw)], [FRAME_DISPLAY_END, "other"]);
}

/** @param {unknown} error thrown outside any cell's own flow, which must not end the context */
function printUncaught(error) {
  try {
    writeSync(2, `${cleanStack(`Uncaught ${inspect(error)}`, sources).trimEnd()}\n`);
  } catch {
    // A cell closed stderr.
  }
}

/** @param {Request} request */
function begin(request) {
  const cell = new Cell(request);
  [running, hasHeardInterrupt, beginHeldCell] = [cell, false, undefined];
  // Later, so that an interrupt never cuts the socket's own code short.
  setImmediate(() => running === cell && cell.run());
}

/**
 * A signal travels by way of two threads. One that was meant for the last cell is waited for.
 * @param {Request} request
 */
function accept(request) {
  const isSettled = hasHeardInterrupt && !interrupts.isComing;
  if (!request.follows_signal || isSettled) return begin(request);
  const timer = setTimeout(() => beginHeldCell?.(), LATE_SIGNAL_MS);
  beginHeldCell = () => {
    clearTimeout(timer);
    begin(request);
  };
  return undefined;
}

/** Writes block, so one that is under way here was cut short. All later ones would wait for it. */
function mendStreams() {
  for (const stream of [process.stdout, process.stderr]) {
    const state = Reflect.get(stream, "_writableState");
    if (state && !state.corked) Object.assign(state, { writing: false, sync: false, length: 0 });
  }
}

function onInterrupt() {
  hasHeardInterrupt = true;
  mendStreams();
  running?.interrupt();
  beginHeldCell?.();
}

function readRequests() {
  const socket = new Socket({ fd: CHANNEL_FD, writable: false });
  /** @type {Buffer[]} */
  let pieces = [];
  let size = 0;
  socket.on("close", () => process.exit(1));
  socket.on("data", (/** @type {Buffer} */ piece) => {
    pieces.push(piece);
    size += piece.length;
    if (size < 4 || size < 4 + Buffer.concat(pieces, 4).readUInt32LE()) return;
    const request = parse(Buffer.concat(pieces).toString("utf8", 4));
    [pieces, size] = [[], 0];
    accept(request);
  });
}

/**
 * A fork gets an opening, to make it what a fresh Node in that place would be.
 * @param {{folder: string, env: Record<string, string>}} [opening]
 */
function serve(opening) {
  if (opening) {
    for (const name of Object.keys(process.env)) delete process.env[name];
    Object.assign(process.env, opening.env);
    process.chdir(opening.folder);
  }
  process.argv.length = 1;
  process.execArgv.length = 0;
  process.on("uncaughtException", printUncaught);
  Object.assign(globalThis, { display });
  Object.defineProperty(globalThis, HELPER, { value: modules });
  interrupts = new Interrupts(onInterrupt);
  watchTimers();
  readRequests();
  send([FRAME_OPEN, opening ? "fork" : "exec"]);
}

module.exports = { serve };
