/**
 * Runs the program as a script or calls its main, and reports how that went.
 *
 * The program is only ever entered straight from a tick or a promise, never from a function
 * here, so its stack traces hold none of our frames. Node itself prints what it throws.
 */
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { inspect, types } = require("node:util");
const { compileFunction } = require("node:vm");
const { FRAME_ERROR, FRAME_RESULT } = require("./hutch_channel.js");
const { encode, UnserializableError } = require("./hutch_result.js");

/** @type {any} The loader's long-standing underscored methods have no published types. */
const Module = require("node:module");

/** @typedef {import('./hutch_channel.js').Channel} Channel */
/** @typedef {import('./hutch_channel.js').Request} Request */
/** @typedef {(frames: Buffer, exitCode: number) => never} Finish */

const WORKSPACE = "/workspace";
const DRAIN_MS = 1000;
const TOP_LEVEL_MAIN = "typeof main === 'function' ? main : undefined";
const COMMONJS_NAMES = ["exports", "require", "module", "__filename", "__dirname"];
const MODULE_SYNTAX_ERROR =
  /^(Cannot use (import statement|'import\.meta')|Unexpected token 'export')/;

/**
 * @param {Channel} channel
 * @param {Finish} [finish] ends a fork without Node's teardown
 */
function run(channel, finish) {
  const request = channel.readRequest();
  const file = `${WORKSPACE}/${request.file}`;
  const source = fs.readFileSync(file, "utf8");
  const isModule = isEsModule(source);
  Object.assign(process.env, request.env);
  process.argv.splice(1, Infinity, file);

  // Node settles an ES module's exit code only after the 'exit' event.
  const reporter = new Reporter(channel, isModule ? undefined : finish);
  if (request.arguments === null) {
    const needsCopy = isModule && !Reflect.get(process.features, "require_module");
    if (needsCopy) process.argv[1] = copyAsEsModule(file, source);
    process.nextTick(Module.runMain, process.argv[1]);
    return;
  }
  const loading = isModule ? importMain(file, source) : requireMain(file, source);
  call(loading, request).then(
    (json) => reporter.succeed(json),
    (error) => reporter.fail(error),
  );
  if (!request.lenient) process.once("beforeExit", () => reporter.failIfWaiting());
}

/**
 * @param {Promise<unknown>} loading resolves to main
 * @param {Request} request
 * @returns {Promise<string>} main's value as JSON
 */
function call(loading, request) {
  return loading
    .then((main) => {
      if (typeof main === "function")
        return Promise.resolve(request.arguments).then(main.bind(undefined));
      throw new RunError(
        "ReferenceError",
        "the code defines no function named main: " +
          "define one, or leave out the arguments to run it as a script",
      );
    })
    .then((value) => encode(value, request.lenient));
}

/**
 * @param {string} file
 * @param {string} source
 * @returns {Promise<unknown>}
 */
function requireMain(file, source) {
  const program = new Module(file);
  program.filename = file;
  program.path = path.dirname(file);
  program.paths = Module._nodeModulePaths(program.path);
  Module._cache[file] = program;
  /** @param {string} text */
  const evaluate = (text) =>
    Promise.resolve().then(program._compile.bind(program, text, file, "commonjs"));
  const text = withoutBom(source);
  return evaluate(`${text}\n;return ${TOP_LEVEL_MAIN}`).then(
    (main) => {
      program.loaded = true;
      return main ?? exportedMain(program.exports);
    },
    // Source that stops short must be blamed on its own last line, not on the one added here.
    (error) => (syntaxError(text) ? evaluate(text) : Promise.reject(error)),
  );
}

/**
 * @param {string} file
 * @param {string} source
 * @returns {Promise<unknown>}
 */
function importMain(file, source) {
  const copy = copyAsEsModule(file, `${source}\n;export const hutch$main = ${TOP_LEVEL_MAIN}`);
  return import(copy).then(
    (exports) => exports.hutch$main ?? exports.main ?? exportedMain(exports.default),
  );
}

/** @param {any} exports */
function exportedMain(exports) {
  return typeof exports === "function" ? exports : exports?.main;
}

/**
 * Older Nodes go by the suffix alone. The leading dot keeps the copy out of the artifacts.
 * @param {string} file
 * @param {string} source
 */
function copyAsEsModule(file, source) {
  const copy = `${WORKSPACE}/.${path.basename(file, ".js")}.mjs`;
  fs.writeFileSync(copy, `${source}\n//# sourceURL=file://${file}\n`);
  return copy;
}

/**
 * Node's own rule: CommonJS, unless that fails over syntax that a module allows.
 * @param {string} source
 */
function isEsModule(source) {
  if (!/\b(import|export|await)\b/.test(source)) return false;
  const text = withoutBom(source).replace(/^#!/, "//");
  if (!syntaxError(text)) return false;
  const error = syntaxError(`async () => {${text}\n}`);
  return !error || MODULE_SYNTAX_ERROR.test(error.message);
}

/** @param {string} source */
function syntaxError(source) {
  try {
    compileFunction(source, COMMONJS_NAMES);
    return undefined;
  } catch (error) {
    return /** @type {SyntaxError} */ (error);
  }
}

/** @param {string} source */
function withoutBom(source) {
  return source.startsWith("\ufeff") ? source.slice(1) : source;
}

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

/** Tells init the result or the error, by the time the process ends. */
class Reporter {
  #channel;
  #finish;
  #isSettled = false;
  #hasFailed = false;

  /**
   * @param {Channel} channel
   * @param {Finish} [finish]
   */
  constructor(channel, finish) {
    this.#channel = channel;
    this.#finish = finish;
    process.on("exit", this.#onExit);
    process.on("uncaughtExceptionMonitor", (error) => {
      const isHandled =
        process.listenerCount("uncaughtException") > 0 ||
        process.hasUncaughtExceptionCaptureCallback();
      if (!isHandled) this.#report(describe(error));
    });
  }

  /** @param {string} json */
  succeed(json) {
    this.#channel.add(FRAME_RESULT, json);
    if (!process.listeners("exit").includes(this.#onExit)) this.#channel.flush();
    this.#limitDraining();
  }

  /** @param {unknown} error */
  fail(error) {
    process.exitCode = 1;
    this.#limitDraining();
    if (error instanceof RunError || error instanceof UnserializableError) {
      this.#report({ type: error.type, message: error.message, traceback: null, errno: null });
      process.stderr.write(`${error.message}\n`);
      return undefined;
    }
    this.#report(describe(error));
    return Promise.reject(error);
  }

  failIfWaiting() {
    if (this.#isSettled) return;
    this.fail(new RunError("Error", "main is waiting for a promise that nothing can settle"));
  }

  #limitDraining() {
    this.#isSettled = true;
    setTimeout(() => process.exit(), DRAIN_MS).unref();
  }

  /** @param {object} report */
  #report(report) {
    if (this.#hasFailed) return;
    this.#hasFailed = true;
    this.#channel.add(FRAME_ERROR, JSON.stringify(report));
    this.#channel.flush();
  }

  /** Node prints an uncaught exception after this event, and the program's listeners follow it. */
  #onExit = (/** @type {number} */ code) => {
    const isLastWord = !this.#hasFailed && process.listenerCount("exit") === 1;
    if (isLastWord) this.#finish?.(this.#channel.take(), Number(code) & 0xff);
    this.#channel.flush();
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
  };
}

module.exports = { call, isEsModule, requireMain, run, WORKSPACE };
