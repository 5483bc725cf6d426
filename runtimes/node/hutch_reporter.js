/** Tells init the result or the error, by the time the process ends. */
"use strict";

const { existsSync } = require("node:fs");
const { createRequire } = require("node:module");
const { inspect, types } = require("node:util");
const { FRAME_ERROR, FRAME_RESULT } = require("./hutch_channel.js");
const { UnserializableError } = require("./hutch_result.js");

/** @typedef {(frames: Buffer, exitCode: number) => void} Finish */

const DRAIN_MS = 1000;

/** A failure of the call itself, for which a stack trace would show only the runtime. */
class RunError {
  /**
   * @param {string} type
   * @param {string} message
   */
  constructor(type, message) {
    this.type = type;
    this.message = message;
  }
}

class Reporter {
  #channel;
  #finish;
  #events;
  #expectsResult = false;
  #hasFailed = false;
  /** @type {NodeJS.Timeout | undefined} */
  #deadline;

  /**
   * @param {import('./hutch_channel.js').Channel} channel
   * @param {Finish} [finish] ends a fork without Node's teardown
   * @param {NodeJS.EventEmitter} [events] the process, except in a rehearsal
   */
  constructor(channel, finish, events = process) {
    this.#channel = channel;
    this.#finish = finish;
    this.#events = events;
    events.on("uncaughtExceptionMonitor", this.#onException);
    events.on("beforeExit", this.#onDrained);
    events.on("exit", this.#onExit);
  }

  expectResult() {
    this.#expectsResult = true;
  }

  leaveEndingToNode() {
    this.#finish = undefined;
  }

  /** @param {string} json */
  succeed(json) {
    this.#channel.add(FRAME_RESULT, json);
    if (!this.#events.listeners("exit").includes(this.#onExit)) this.#channel.flush();
    this.#settle();
  }

  /**
   * @param {unknown} error
   * @returns {Promise<never> | undefined} the program's own error, for Node to print
   */
  fail(error) {
    process.exitCode = 1;
    this.#settle();
    if (error instanceof RunError || error instanceof UnserializableError) {
      this.#report({ type: error.type, message: error.message, traceback: null, errno: null });
      process.stderr.write(`${error.message}\n`);
      return undefined;
    }
    this.#report(describe(error));
    return Promise.reject(error);
  }

  #settle() {
    this.#expectsResult = false;
    this.#deadline = setTimeout(() => process.exit(), DRAIN_MS).unref();
  }

  /** @param {object} report */
  #report(report) {
    if (this.#hasFailed) return;
    this.#hasFailed = true;
    this.#channel.add(FRAME_ERROR, JSON.stringify(report));
    this.#channel.flush();
  }

  #onException = (/** @type {unknown} */ error) => {
    const isHandled =
      this.#events.listenerCount("uncaughtException") > 0 ||
      process.hasUncaughtExceptionCaptureCallback();
    if (!isHandled) this.#report(describe(error));
  };

  #onDrained = () => {
    if (!this.#expectsResult) return;
    this.fail(new RunError("Error", "main is waiting for a promise that nothing can settle"));
  };

  /** Node prints an uncaught exception after this event, and the program's listeners follow. */
  #onExit = (/** @type {number} */ code) => {
    const isLastWord = !this.#hasFailed && this.#events.listenerCount("exit") === 1;
    if (isLastWord) this.#finish?.(this.#channel.take(), Number(code) & 0xff);
    this.#channel.flush();
    clearTimeout(this.#deadline);
  };
}

/** @param {any} error anything at all can be thrown */
function describe(error) {
  if (!types.isNativeError(error) && !(error instanceof Error)) {
    const message = typeof error === "string" ? error : inspect(error);
    return { type: "Error", message, traceback: null, errno: null };
  }
  const { code } = /** @type {NodeJS.ErrnoException} */ (error);
  return {
    type: String(error.name),
    message: String(error.message),
    traceback: `${error.stack}\n`,
    errno: typeof code === "string" && /^E[A-Z0-9]+$/.test(code) ? code : null,
    package_is_present: code === "MODULE_NOT_FOUND" && isPackagePresent(String(error.message)),
  };
}

/**
 * Node's words are the same whether a package is missing, or only a file within it.
 * @param {string} message
 */
function isPackagePresent(message) {
  const name = /^Cannot find module '((?:@[^/']+\/)?[^/']+)\//.exec(message)?.[1];
  if (!name) return false;
  const folders = createRequire("/workspace/").resolve.paths(name);
  return folders === null || folders.some((folder) => existsSync(`${folder}/${name}`));
}

module.exports = { describe, Reporter, RunError };
