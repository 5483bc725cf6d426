/** What cells share: their variables, and a way to load modules from the current folder. */
"use strict";

const { isAbsolute, join } = require("node:path");
const { cwd, env } = require("node:process");
const { pathToFileURL } = require("node:url");

/** @type {any} The loader's long-standing underscored methods have no published types. */
const Module = require("node:module");

const { defineProperty, getOwnPropertyDescriptor } = Object;
/** @type {any} */
const shared = globalThis;

/**
 * Makes the names assignable, with the values that they had.
 * @param {string[]} names
 */
function declare(names) {
  for (const name of names) {
    const old = getOwnPropertyDescriptor(shared, name);
    if (old && (old.writable || !old.configurable)) continue;
    const value = old && shared[name];
    defineProperty(shared, name, { value, writable: true, enumerable: true, configurable: true });
  }
}

function refuseAssignment() {
  throw new TypeError("Assignment to constant variable.");
}

/**
 * Makes the names constant. One that was once a function's cannot be changed, and stays variable.
 * @param {string[]} names
 */
function seal(names) {
  for (const name of names) {
    const value = shared[name];
    Reflect.defineProperty(shared, name, { get: () => value, set: refuseAssignment });
  }
}

/** @type {any} */
let current;

/** A module in the current folder, from which `require` and `import` start. */
function here() {
  const file = join(cwd(), "[cell]");
  if (current?.filename === file) return current;
  current = new Module(file);
  current.filename = file;
  const home = env.HOME ?? "/";
  current.paths = [
    ...Module._nodeModulePaths(cwd()),
    join(home, "node_modules"),
    join(home, ".local/lib/node_modules"),
  ];
  current._compile("exports.require = require; exports.load = (a, b) => import(a, b)", file);
  return current;
}

/**
 * Node's own import passes over the folders of installed packages, which `require` searches.
 * @param {string} specifier
 * @param {object} [options]
 */
async function importModule(specifier, options) {
  const { load, require: requireHere } = here().exports;
  try {
    return await load(specifier, options);
  } catch (/** @type {any} */ error) {
    if (error?.code !== "ERR_MODULE_NOT_FOUND") throw error;
    let file;
    try {
      file = requireHere.resolve(specifier);
    } catch {
      throw error;
    }
    return load(isAbsolute(file) ? pathToFileURL(file).href : file, options);
  }
}

/**
 * @param {string} specifier
 * @param {(string | null)[]} names of exports; null for the whole module
 * @param {object} attributes
 */
async function pick(specifier, names, attributes) {
  const exported = await importModule(specifier, { with: attributes });
  return names.map((name) => {
    if (name === null) return exported;
    if (name in exported) return exported[name];
    if (name in Object(exported.default)) return exported.default[name];
    throw new SyntaxError(
      `The requested module '${specifier}' does not provide an export named '${name}'`,
    );
  });
}

/** Follows the current folder. Each cell calls it, since the last may have moved. */
function provideModuleNames() {
  const before = current;
  try {
    if (here() === before) return;
  } catch {
    return; // the folder is gone
  }
  const { require: requireHere } = current.exports;
  const names = { require: requireHere, __dirname: cwd(), __filename: current.filename };
  if (!before) Object.assign(shared, { module: { exports: {} }, exports: {} });
  declare(Object.keys(names));
  Object.assign(shared, names);
}

const modules = {
  import: importModule,
  get meta() {
    return { url: pathToFileURL(here().filename).href, dirname: cwd() };
  },
};

module.exports = { declare, modules, pick, provideModuleNames, seal };
