/** Turns values into results and MIME bundles, and errors into reports. */
"use strict";

const { Buffer } = require("node:buffer");
const { inspect, types } = require("node:util");
const { describe } = require("./hutch_reporter.js");
const { encode } = require("./hutch_result.js");

const MAX_TEXT = 100_000;
const MAX_MESSAGE = 16_000;
const MAX_RESULT_ITEMS = 1_000_000;
/** Deno's notebooks set this convention. */
const BUNDLE_METHOD = Symbol.for("Jupyter.display");
const { stringify } = JSON;

/** @param {unknown} value */
function textOf(value) {
  const text = inspect(value, { depth: 4, maxStringLength: MAX_TEXT });
  if (text.length <= MAX_TEXT) return text;
  return `${text.slice(0, MAX_TEXT)}... (${text.length - MAX_TEXT} more characters)`;
}

/**
 * @param {any} value
 * @param {boolean} isRaw the value is itself a bundle
 */
function bundleOf(value, isRaw = false) {
  const offered = isRaw ? value : value?.[BUNDLE_METHOD]?.();
  /** @type {Record<string, unknown>} */
  const bundle = isRaw ? {} : { "text/plain": textOf(value) };
  for (const [type, form] of Object.entries(offered ?? {})) {
    bundle[type] = types.isUint8Array(form) ? Buffer.from(form).toString("base64") : form;
  }
  return encode(bundle, true);
}

/**
 * Spares a context the encoding of a huge value that a cell only wanted a look at.
 * @param {unknown} value
 */
function isSmall(value) {
  let left = MAX_RESULT_ITEMS;
  /** @type {any[]} */
  const pending = [value];
  while (pending.length > 0 && left >= 0) {
    const item = pending.pop();
    if (typeof item !== "object" || item === null) continue;
    const isFlat = types.isTypedArray(item);
    const isCollection = isFlat || Array.isArray(item) || types.isMap(item) || types.isSet(item);
    const items = isCollection ? /** @type {any} */ (item) : Object.values(item);
    left -= items.length ?? items.size;
    if (left >= 0 && !isFlat) for (const child of items.values()) pending.push(child);
  }
  return left >= 0;
}

/**
 * @param {unknown} value
 * @param {number} room the most that the result may take
 */
function describeValue(value, room) {
  let result;
  try {
    result = isSmall(value) ? encode(value, false) : undefined;
  } catch {
    // It has no JSON form.
  }
  const isText = result === undefined || result.length > room;
  if (result === undefined || isText) result = stringify(textOf(value).slice(0, room / 8));
  return { result, isText, bundle: bundleOf(value) };
}

/**
 * Keeps the frames down to the last in a cell, and shows the line of the first.
 * @param {string} stack
 * @param {Map<string, string>} sources
 */
function cleanStack(stack, sources) {
  const isFrame = (/** @type {string} */ line) => line.startsWith("    at ");
  const lines = stack
    .replace(/(<cell \d+>:\d+):\d+/g, "$1") // rewriting a cell moves its columns
    .split("\n")
    .filter((line) => !isFrame(line) || !line.includes(__dirname));
  const places = lines.map((line) => isFrame(line) && /(<cell \d+>):(\d+)/.exec(line));
  const place = places.find(Boolean);
  if (!place) return lines.join("\n");
  while (lines.length > 0 && !places[lines.length - 1]) lines.pop();
  const text = sources.get(place[1])?.split("\n")[Number(place[2]) - 1] ?? "";
  return `${place[0]}\n${text.slice(0, 500)}\n\n${lines.join("\n")}\n`;
}

/**
 * @param {unknown} error
 * @param {Map<string, string>} sources
 */
function describeError(error, sources) {
  try {
    const report = describe(error);
    const stack = report.traceback && cleanStack(report.traceback, sources).slice(0, MAX_TEXT);
    return stringify({ ...report, message: report.message.slice(0, MAX_MESSAGE), traceback: stack });
  } catch {
    return stringify({ type: "Error", message: "the cell threw something that cannot be read" });
  }
}

module.exports = { bundleOf, cleanStack, describeError, describeValue };
