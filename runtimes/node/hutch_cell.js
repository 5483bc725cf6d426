/**
 * Rewrites a cell so that what it declares outlasts it, and may be declared again.
 *
 * The cell becomes the body of an async function, and its declarations become assignments to the
 * global object. V8's REPL mode would refuse a `let` after a `const` of the same name, and cannot
 * abandon an await. Every line keeps its number. The parser is the one that Node's REPL uses.
 */
"use strict";

const { compileFunction } = require("node:vm");

/** What a rewritten cell calls: see hutch_context.js. */
const HELPER = "hutch$";
const OPTIONS = {
  ecmaVersion: "latest",
  allowAwaitOutsideFunction: true,
  allowImportExportEverywhere: true,
  allowHashBang: true,
  preserveParens: true,
};

/** @typedef {any} Syntax an ESTree node */

const { stringify } = JSON;
const acorn = loadParser();

function loadParser() {
  const source = Reflect.get(process, "binding")("natives")["internal/deps/acorn/acorn/dist/acorn"];
  if (!source) throw new Error("this Node does not show its parser, which a context needs");
  /** @type {any} */
  const exports = {};
  compileFunction(source, ["exports", "module"])(exports, { exports });
  return exports;
}

class Rewriter {
  /** @type {string[]} */
  names = [];
  /** @type {Syntax[]} */
  functions = [];
  /** @type {{start: number, end: number, text: string}[]} */
  #edits = [];
  #source;

  /** @param {string} source */
  constructor(source) {
    this.#source = source;
  }

  /**
   * @param {number} start
   * @param {number} end
   * @param {string} text
   */
  replace(start, end, text) {
    const lineEnds = this.#source.slice(start, end).replace(/[^\n]/g, "");
    this.#edits.push({ start, end, text: text.padEnd(end - start) + lineEnds });
  }

  /**
   * @param {number} at
   * @param {string} text
   */
  insert(at, text) {
    this.replace(at, at, text);
  }

  /** The rewritten text between two places. */
  text(start = 0, end = this.#source.length) {
    let text = "";
    let at = start;
    for (const edit of this.#edits.sort((left, right) => left.start - right.start)) {
      if (edit.start < at || edit.end > end) continue;
      text += this.#source.slice(at, edit.start) + edit.text;
      at = edit.end;
    }
    return text + this.#source.slice(at, end);
  }

  /**
   * @param {Syntax} node a statement of the cell itself
   * @param {boolean} isLast
   */
  statement(node, isLast) {
    if (node.type === "ImportDeclaration") {
      this.#import(node);
    } else if (node.type === "ExportNamedDeclaration" && node.declaration) {
      this.replace(node.start, node.declaration.start, ";");
      this.statement(node.declaration, false);
    } else if (node.type === "ExportDefaultDeclaration" && node.declaration.id) {
      this.replace(node.start, node.declaration.start, ";");
      this.statement(node.declaration, false);
    } else if (node.type === "ExportNamedDeclaration" && !node.source) {
      this.replace(node.start, node.end, ";");
    } else if (node.type === "FunctionDeclaration") {
      this.#function(node);
    } else if (node.type === "ClassDeclaration") {
      this.names.push(node.id.name);
      this.insert(node.start, `${node.id.name} = `);
      this.#visit(node, true);
      this.insert(node.end, ";");
    } else if (node.type === "VariableDeclaration" && /^(var|let|const)$/.test(node.kind)) {
      this.#declaration(node, true);
    } else if (isLast && node.type === "ExpressionStatement") {
      // In a list, so that a promise is awaited only if the cell did not store it away.
      const { start, end, type } = node.expression;
      this.insert(start, ";return [(");
      this.#visit(node.expression, false);
      this.insert(end, `), ${type !== "AssignmentExpression"}]`);
    } else {
      this.#visit(node, false);
    }
  }

  /**
   * Functions are declared by a script of their own, which makes them global and hoists them.
   * @param {Syntax} node
   */
  #function(node) {
    this.names.push(node.id.name);
    const inner = new Rewriter(this.#source);
    inner.#visit(node, true);
    this.functions.push({ start: node.start, text: inner.text(node.start, node.end) });
    this.replace(node.start, node.end, ";");
  }

  /**
   * @param {Syntax} node
   * @param {boolean} isStatement
   */
  #declaration(node, isStatement) {
    const names = node.declarations.flatMap((/** @type {Syntax} */ part) => namesIn(part.id));
    this.names.push(...names);
    this.replace(node.start, node.start + node.kind.length, "!(");
    for (const part of node.declarations) {
      this.#visit(part, false);
      if (!part.init && node.kind === "let") this.insert(part.end, " = void 0");
    }
    const seal = node.kind === "const" ? `, ${HELPER}.seal(${stringify(names)})` : "";
    const needsEnd = isStatement && this.#source[node.end - 1] !== ";";
    this.insert(node.declarations.at(-1).end, `${seal})${needsEnd ? ";" : ""}`);
  }

  /** @param {Syntax} node */
  #import(node) {
    const wanted = [];
    const targets = [];
    for (const { type, local, imported } of node.specifiers) {
      const name = type === "ImportDefaultSpecifier" ? "default" : (imported?.name ?? imported?.value);
      wanted.push(name ?? null);
      targets.push(local.name);
    }
    this.names.push(...targets);
    const attributes = Object.fromEntries(
      (node.attributes ?? []).map((/** @type {Syntax} */ { key, value }) => [
        key.name ?? key.value,
        value.value,
      ]),
    );
    const call = [node.source.value, wanted, attributes].map((part) => stringify(part));
    const picked = `await ${HELPER}.guard(${HELPER}.pick(${call.join()}))`;
    this.replace(node.start, node.end, `;[${targets.join()}] = ${picked};`);
  }

  /**
   * @param {Syntax} node
   * @param {boolean} isNested within a function, whose `var` and `await` are its own
   * @param {Syntax} [parent]
   */
  #visit(node, isNested, parent) {
    if (node.type === "ImportExpression") {
      this.replace(node.start, node.start + "import".length, `${HELPER}.import`);
    } else if (node.type === "MetaProperty" && node.meta.name === "import") {
      this.replace(node.start, node.end, `${HELPER}.meta`);
    } else if (!isNested && node.type === "VariableDeclaration" && node.kind === "var") {
      if (parent?.left !== node) return this.#declaration(node, parent?.init !== node);
      this.names.push(...namesIn(node.declarations[0].id));
      this.replace(node.start, node.start + "var".length, "");
    }
    const awaited = isNested ? undefined : awaitedBy(node);
    for (const child of Object.values(node).flat()) {
      if (typeof child?.type !== "string") continue;
      const guard = node.type === "ForOfStatement" ? "guardEach" : "guard";
      if (child === awaited) this.insert(child.start, ` ${HELPER}.${guard}(`);
      this.#visit(child, isNested || /Function|StaticBlock/.test(node.type), node);
      if (child === awaited) this.insert(child.end, ")");
    }
    return undefined;
  }
}

/** @param {Syntax} node */
function awaitedBy(node) {
  if (node.type === "AwaitExpression") return node.argument;
  return node.type === "ForOfStatement" && node.await ? node.right : undefined;
}

/**
 * @param {Syntax} pattern
 * @returns {string[]}
 */
function namesIn(pattern) {
  if (!pattern) return [];
  if (pattern.type === "Identifier") return [pattern.name];
  const parts = pattern.properties ?? pattern.elements;
  return (parts ?? [pattern.value ?? pattern.left ?? pattern.argument]).flatMap(namesIn);
}

/**
 * @param {string} source
 * @param {string} name
 * @returns {Syntax}
 */
function parse(source, name) {
  try {
    return acorn.parse(source, OPTIONS);
  } catch (/** @type {any} */ fault) {
    if (!fault.loc) throw fault;
    const { line, column } = fault.loc;
    const error = new SyntaxError(fault.message.replace(/ \(\d+:\d+\)$/, ""));
    error.stack = `SyntaxError: ${error.message}\n    at ${name}:${line}:${column + 1}`;
    throw error;
  }
}

/**
 * A cell that is all in braces is an object if it can be, as in every console.
 * @param {string} source
 */
function asExpression(source) {
  if (!/^\s*\{/.test(source) || !source.trimEnd().endsWith("}")) return source;
  try {
    acorn.parse(`(${source}\n)`, OPTIONS);
    return `(${source}\n)`;
  } catch {
    return source;
  }
}

/**
 * The script `main` starts one line early. It yields an async function, which takes the helper
 * and resolves to nothing, or to the last expression and whether to await it.
 * @param {string} text
 * @param {string} name
 */
function rewrite(text, name) {
  const source = asExpression(text.replace(/^#!/, "//"));
  const { body } = parse(source, name);
  const rewriter = new Rewriter(source);
  const last = body.findLast((/** @type {Syntax} */ node) => node.type !== "EmptyStatement");
  for (const node of body) rewriter.statement(node, node === last);
  const strict = body[0]?.directive === "use strict" ? '"use strict";' : "";
  let functions = "";
  let line = 0;
  for (const { start, text: declaration } of rewriter.functions) {
    const before = source.slice(0, start).split("\n");
    functions += "\n".repeat(before.length - 1 - line) + declaration;
    line = before.length + declaration.split("\n").length - 2;
  }
  return {
    names: rewriter.names,
    functions: functions && `${strict}\n${functions}`,
    main: `async (${HELPER}) => {${strict}\n${rewriter.text()}\n}`,
  };
}

module.exports = { HELPER, rewrite };
