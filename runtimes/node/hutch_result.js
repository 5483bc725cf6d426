/** Turns main's value into JSON. */
"use strict";

const { types } = require("node:util");

const MAX_DEPTH = 128;
const { stringify } = JSON;

/** Gathers the value's path on the way up, so that success pays nothing for it. */
class UnserializableError {
  type = "unserializable_result";
  path = "";

  /** @param {string} problem */
  constructor(problem) {
    this.problem = problem;
  }

  get message() {
    return `result${this.path} ${this.problem}`;
  }
}

class Encoder {
  #lenient;
  /** @type {object[]} */
  #ancestors = [];

  /** @param {boolean} lenient */
  constructor(lenient) {
    this.#lenient = lenient;
  }

  /**
   * @param {any} original
   * @param {string | number} key
   * @returns {string | undefined} undefined for what JSON.stringify leaves out, if lenient
   */
  encode(original, key) {
    const value = simplify(original, key);
    switch (typeof value) {
      case "string":
      case "number":
      case "boolean":
        return stringify(value);
      case "bigint":
        return String(value);
      case "object":
        return value === null ? "null" : this.#encodeNested(value, original);
      default:
        if (this.#lenient) return undefined;
        if (value === undefined) return "null";
        throw unsupported(value);
    }
  }

  /**
   * @param {any} value
   * @param {object} original
   */
  #encodeNested(value, original) {
    if (this.#ancestors.includes(original)) {
      throw new UnserializableError("is a cycle: it contains itself");
    }
    if (this.#ancestors.length >= MAX_DEPTH) {
      throw new UnserializableError(`is nested more than ${MAX_DEPTH} levels deep`);
    }
    this.#ancestors.push(original);
    const isList = Array.isArray(value) || types.isSet(value) || types.isTypedArray(value);
    const json = isList ? this.#encodeList(value) : this.#encodeObject(this.#entries(value));
    this.#ancestors.pop();
    return json;
  }

  /** @param {Iterable<unknown>} items */
  #encodeList(items) {
    const parts = [];
    for (const item of items) parts.push(this.#encodeChild(item, parts.length) ?? "null");
    return `[${parts.join(",")}]`;
  }

  /** @param {[string, unknown][]} entries */
  #encodeObject(entries) {
    const parts = [];
    for (const [key, item] of entries) {
      const json = this.#encodeChild(item, key);
      if (json !== undefined) parts.push(`${stringify(key)}:${json}`);
    }
    return `{${parts.join(",")}}`;
  }

  /**
   * @param {unknown} item
   * @param {string | number} key
   */
  #encodeChild(item, key) {
    try {
      return this.encode(item, key);
    } catch (error) {
      if (error instanceof UnserializableError) error.path = `[${stringify(key)}]${error.path}`;
      throw error;
    }
  }

  /**
   * @param {object} value
   * @returns {[string, unknown][]}
   */
  #entries(value) {
    // Promises, errors, regular expressions and their like would come out as an empty object.
    if (this.#lenient && !types.isMap(value)) return Object.entries(value);
    if (Object.prototype.toString.call(value) === "[object Object]") return Object.entries(value);
    if (types.isMap(value)) return Array.from(value, ([key, item]) => [mapKey(key), item]);
    throw unsupported(value);
  }
}

/**
 * @param {any} value
 * @param {string | number} key
 */
function simplify(value, key) {
  if (typeof value?.toJSON === "function") return value.toJSON(String(key));
  return typeof value === "object" && types.isBoxedPrimitive(value) ? value.valueOf() : value;
}

/** @param {unknown} key */
function mapKey(key) {
  const simple = simplify(key, "");
  if (Object(simple) !== simple && typeof simple !== "symbol") return String(simple);
  throw new UnserializableError(`has a key of type ${typeName(key)}`);
}

/** @param {unknown} value */
function unsupported(value) {
  return new UnserializableError(`has type ${typeName(value)}, which JSON cannot hold`);
}

/** @param {unknown} value */
function typeName(value) {
  if (typeof value !== "object") return typeof value;
  return value?.constructor?.name || Object.prototype.toString.call(value).slice(8, -1);
}

/**
 * @param {unknown} value
 * @param {boolean} lenient leave out, as JSON.stringify does, what would otherwise be an error
 */
function encode(value, lenient) {
  return new Encoder(lenient).encode(value, "") ?? "null";
}

module.exports = { encode, UnserializableError };
