/** Reads what the user asked for: single packages, and package.json. */
"use strict";

/**
 * @typedef {object} Project
 * @property {Record<string, string>} dependencies
 * @property {Record<string, string>} optionalDependencies
 * @property {Record<string, unknown>} [overrides]
 */

const NAME = /^(@[\w.-]+\/\w|[a-z0-9])[\w.-]*$/i;
const LOCAL = /^(\.|\/|~\/|[a-z]:\\|(\w+\+)?file:|link:|workspace:)|^[^:]*\.(tgz|tar|tar\.gz)$/i;
const LOGIN = /https?:\/\/[^/\s]*@/i;

/**
 * @param {string} spec
 * @returns {[string, string]} the name, and its range, tag or URL
 */
function splitSpec(spec) {
  const at = spec.indexOf("@", 1);
  const name = at < 0 ? spec : spec.slice(0, at);
  return [name, checkRange(name, at < 0 ? "" : spec.slice(at + 1))];
}

/**
 * @param {string} name
 * @param {unknown} range
 */
function checkRange(name, range) {
  if (typeof range !== "string") {
    throw new Error(`the version of ${name} must be a string, such as "^1.2.0"`);
  }
  if (LOGIN.test(range)) {
    throw new Error(
      `the URL of ${name} holds a login, which every guest could then read; ` +
        "put the login in npm's settings",
    );
  }
  if (LOCAL.test(range.trim())) {
    throw new Error(
      `${name} comes from a local path, which an installation cannot see; give a version or a URL`,
    );
  }
  return range.trim() || "*";
}

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/**
 * @param {Record<string, unknown>} manifest
 * @param {string} field
 */
function section(manifest, field) {
  const entries = manifest[field] ?? {};
  if (!isObject(entries)) throw new Error(`"${field}" in package.json must be an object`);
  return entries;
}

/** @param {Record<string, unknown>} entries */
function checkDependencies(entries) {
  return Object.fromEntries(
    Object.entries(entries).map(([name, range]) => {
      if (NAME.test(name)) return [name, checkRange(name, range)];
      throw new Error(`${JSON.stringify(name.slice(0, 100))} in package.json is not a package`);
    }),
  );
}

/** @param {Record<string, unknown>} overrides */
function checkOverrides(overrides) {
  for (const [name, value] of Object.entries(overrides)) {
    if (isObject(value)) checkOverrides(value);
    else checkRange(name, value);
  }
  return overrides;
}

/** @param {Buffer} content */
function parse(content) {
  const mark = content.subarray(0, 2).toString("hex");
  const bytes = mark === "feff" && content.length % 2 === 0 ? content.swap16() : content;
  const text = bytes.toString(mark === "feff" || mark === "fffe" ? "utf16le" : "utf8").trim();
  try {
    return text ? JSON.parse(text) : {};
  } catch (error) {
    throw new Error(`package.json is not JSON: ${/** @type {Error} */ (error).message}`, {
      cause: error,
    });
  }
}

/**
 * @param {Buffer} content
 * @returns {Project}
 */
function readManifest(content) {
  const manifest = parse(content);
  if (!isObject(manifest)) throw new Error('package.json must be an object, with "dependencies"');
  if (manifest.lockfileVersion) throw new Error("this is a lock file; give package.json instead");
  if (Object.keys(section(manifest, "devDependencies")).length > 0) {
    console.log("The devDependencies in package.json are left out");
  }
  return {
    dependencies: checkDependencies(section(manifest, "dependencies")),
    optionalDependencies: checkDependencies(section(manifest, "optionalDependencies")),
    overrides: manifest.overrides ? checkOverrides(section(manifest, "overrides")) : undefined,
  };
}

module.exports = { readManifest, splitSpec };
