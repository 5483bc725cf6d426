// Reads what a request says about where it must go. Written for njs 0.7, which has no
// destructuring, spread or for-of.

import fs from "fs";

const ID = /^[a-z0-9]{28}$/;
const ROCK = "/apis/envs/sandbox/v1/";
const ID_IN_PATH =
  /^(?:\/v[12])?\/(?:sandboxes|snapshots|templates|agent-runs|plans|model-requests|recordings)\/([a-z0-9]{28})(?:$|[/-])/;
const IDS_IN_QUERY = ["sandbox", "agent_run", "sandbox_id", "sandboxID"];
const IDS_IN_BODY = ["sandbox", "snapshot", "templateID", "project_upload", "source_upload"];
const STARTS = /^(?:\/v[12])?\/(?:sandboxes|agent-runs|agent-inits)$/;
const STOCK_TEMPLATES = ["base", "code-interpreter-v1"];
const FORM_HEAD_SIZE = 16384;
const MAX_PARSED_SIZE = 262144;

// Any one node's answer to these would be a part that looks like the whole.
const OF_ONE_NODE = [
  /^GET (?:\/v[12])?\/(?:sandboxes|snapshots|agent-runs|plans|recordings|model-events)$/,
  /^(?:POST|DELETE) \/v1\/(?:environments|prune)/,
  /^[A-Z]+ \/(?:v1\/keys|metrics$|console|files$)/,
];

function pathOf(r) {
  return r.variables.request_uri.split("?")[0];
}

function isId(value) {
  return typeof value === "string" && ID.test(value);
}

function nameIn(id) {
  return id && id.slice(0, 4);
}

// The name of the node that the path, the query or a header gives, if any does.
function nameInHead(r) {
  const chosen = /^\/nodes\/([^/]+)\//.exec(pathOf(r));
  if (chosen) return chosen[1];
  const inPath = ID_IN_PATH.exec(pathOf(r));
  const ids = [inPath && inPath[1], r.headersIn["E2b-Sandbox-Id"], r.headersIn["Mcp-Session-Id"]];
  const id = ids.concat(IDS_IN_QUERY.map((name) => r.args[name])).find(isId);
  return nameIn(id) || r.headersIn["Hutch-Node"];
}

function nameInHost(r) {
  const found = /^[0-9]+-([a-z0-9]{28})\./.exec(r.variables.host);
  return found && nameIn(found[1]);
}

function readBody(r, limit) {
  const path = r.variables.request_body_file;
  if (!path) return r.requestBuffer || Buffer.alloc(0);
  if (!limit) return fs.readFileSync(path);
  const head = Buffer.alloc(limit);
  const file = fs.openSync(path, "r");
  try {
    return head.slice(0, fs.readSync(file, head, 0, limit, 0));
  } finally {
    fs.closeSync(file);
  }
}

// What is not an object names nothing, and whichever node gets it says what is wrong.
function parseObject(text) {
  try {
    return Object(JSON.parse(text.replace(/^\ufeff/, "")));
  } catch (error) {
    if (error instanceof SyntaxError) return {};
    throw error;
  }
}

// Parsing takes twenty times a body's size in memory, and anybody may send one. So a large body
// is only searched for the first string under each name, at whatever depth.
function readMembers(r, names) {
  const body = readBody(r);
  const text = body.toString();
  if (body.length <= MAX_PARSED_SIZE) return parseObject(text);
  const members = names
    .map((name) => new RegExp(`"${name}"\\s{0,99}:\\s{0,99}(?:true|"(?:[^"\\\\]|\\\\.){0,256}")`))
    .map((pattern) => (pattern.exec(text) || [])[0]);
  return parseObject(`{${members.filter(Boolean).join(",")}}`);
}

function wishOfRock(r) {
  let id = r.args.sandbox_id;
  if (pathOf(r) === ROCK + "upload") {
    const part = /; name="?sandbox_id"?\r\n(?:[^\r]+\r\n)*\r\n([^\r]*)\r\n/;
    id = (part.exec(readBody(r, FORM_HEAD_SIZE).toString()) || [])[1];
  } else if (r.method === "POST") {
    id = readMembers(r, ["sandbox_id"]).sandbox_id;
  }
  if (isId(id)) return { name: nameIn(id) };
  return typeof id === "string" && id ? { key: id } : {};
}

function wishOfMcp(r) {
  const snapshot = parseObject(r.headersIn["Hutch-Sandbox"] || "{}").snapshot;
  return isId(snapshot) ? { name: nameIn(snapshot) } : { key: pathOf(r).slice("/mcp/".length) };
}

function wishOfStart(r) {
  const body = readMembers(r, IDS_IN_BODY.concat(["replay", "resume"]));
  const id = IDS_IN_BODY.map((name) => body[name])
    .concat([Object(body.model).replay, body.replay])
    .find(isId);
  if (id) return { name: nameIn(id) };
  if (body.resume === true) return { needsName: true };
  const key = r.headersIn["Idempotency-Key"];
  if (typeof body.snapshot === "string") return { key, snapshot: body.snapshot };
  const template = typeof body.templateID === "string" && body.templateID.replace(/:default$/, "");
  return template && !STOCK_TEMPLATES.includes(template)
    ? { key, snapshot: template, mayBeEnvironment: true }
    : { key };
}

// Once the body has been read. Any node will do for what has none of these members:
//   name       the node that it must reach
//   needsName  the client must choose one
//   snapshot   the name of a snapshot that the node must have
//   key        a name of the client's own, which must lead to the same node each time
function wishOf(r) {
  const name = nameInHead(r);
  if (name) return { name };
  const path = pathOf(r);
  const route = `${r.method === "HEAD" ? "GET" : r.method} ${path}`;
  const deleted = /^DELETE \/(?:v1\/snapshots|templates)\/([\w.-]+)$/.exec(route);
  if (deleted) return { snapshot: deleted[1] };
  if (OF_ONE_NODE.some((pattern) => pattern.test(route))) return { needsName: true };
  if (path.startsWith(ROCK)) return wishOfRock(r);
  if (/^\/mcp(?:\/|$)/.test(path)) return wishOfMcp(r);
  return r.method === "POST" && STARTS.test(path) ? wishOfStart(r) : {};
}

// An error in the form that the request's client can show.
function errorBody(r, status, code, message) {
  const path = pathOf(r).replace(/^\/nodes\/[^/]+/, "");
  if (path.startsWith(ROCK)) {
    return { status: "Failed", message: code, error: message, result: null };
  }
  if (/^\/(?:process|filesystem)\./.test(path)) {
    return { code: status === 404 ? "not_found" : "unavailable", message };
  }
  const isE2b = /^(?:\/v2)?\/(?:sandboxes|snapshots|templates|files|execute|contexts)(?:\/|$)/;
  return isE2b.test(path) ? { code: status, message } : { error: { code, message } };
}

export default { pathOf, nameInHead, nameInHost, wishOf, errorBody };
