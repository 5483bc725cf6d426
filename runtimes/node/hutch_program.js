/**
 * Runs the program as a script, or calls its main.
 *
 * The program is only ever entered straight from a tick or a promise, never from a function
 * here, so its stack traces hold none of our frames. Node itself prints what it throws.
 */
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { compileFunction } = require("node:vm");
const { RunError } = require("./hutch_reporter.js");
const { encode } = require("./hutch_result.js");

/** @type {any} The loader's long-standing underscored methods have no published types. */
const Module = require("node:module");

/** @typedef {import('./hutch_channel.js').Request} Request */
/** @typedef {import('./hutch_reporter.js').Reporter} Reporter */

const WORKSPACE = "/workspace";
const TOP_LEVEL_MAIN = "typeof main === 'function' ? main : undefined";
const COMMONJS_NAMES = ["exports", "require", "module", "__filename", "__dirname"];
const MODULE_SYNTAX_ERROR =
  /^(Cannot use (import statement|'import\.meta')|Unexpected token 'export')/;

/**
 * @param {Request} request
 * @param {Reporter} reporter
 * @returns {Promise<void> | undefined} for a call, resolves once main's value is reported
 */
function run(request, reporter, folder = WORKSPACE) {
  const file = `${folder}/${request.file}`;
  const source = fs.readFileSync(file, "utf8");
  const isModule = isEsModule(source);
  Object.assign(process.env, request.env);
  process.argv.splice(1, Infinity, file);

  if (request.arguments === null) {
    // Node settles an ES module's exit code only after the "exit" event.
    if (isModule) reporter.leaveEndingToNode();
    const needsCopy = isModule && !Reflect.get(process.features, "require_module");
    if (needsCopy) process.argv[1] = copyAsEsModule(file, source);
    process.nextTick(Module.runMain, process.argv[1]);
    return undefined;
  }
  if (!request.lenient) reporter.expectResult();
  return call(isModule ? importMain(file, source) : requireMain(file, source), request).then(
    (json) => reporter.succeed(json),
    (error) => reporter.fail(error),
  );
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

module.exports = { run, WORKSPACE };
