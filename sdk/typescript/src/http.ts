/** One request and its reply. */

import { open, stat } from "node:fs/promises";
import http from "node:http";
import https from "node:https";
import { basename, dirname } from "node:path";

import * as errors from "./errors.js";
import { invalid, type Json, type Listener } from "./wire.js";

/** Either a Unix socket, which needs no key, or a URL. */
export type Address = { socket: string } | { url: URL; key?: string };

export interface Request {
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
  /** With one, the reply is the last of a stream of events. */
  listener?: Listener;
}

const REFUSALS: Record<number, typeof errors.ApiError> = {
  400: errors.InvalidRequestError,
  401: errors.DeniedError,
  403: errors.DeniedError,
  404: errors.NotFoundError,
  409: errors.ConflictError,
  410: errors.ConflictError,
  413: errors.InvalidRequestError,
  429: errors.BusyError,
  503: errors.BusyError,
};

/** A refusal that ends a stream has no status of its own, and passes 200. */
function refusal(status: number, reply: Json): errors.HutchError {
  const { code, message } = (reply.error ?? {}) as Json;
  if (typeof code !== "string" || typeof message !== "string") {
    return new errors.UnavailableError(
      `the server gave no answer that Hutch would (HTTP ${status})`,
    );
  }
  if (status === 200) status = code === "busy" || code === "unavailable" ? 503 : 409;
  return new (REFUSALS[status] ?? errors.ApiError)(status, code, message);
}

function parse(text: string, status = 200): Json {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    throw refusal(status, {});
  }
}

function lost(address: Address, cause: unknown, signal?: AbortSignal): unknown {
  if (signal?.aborted) return signal.reason;
  const where = "socket" in address ? address.socket : address.url.host;
  return new errors.UnavailableError(`cannot talk to the server at ${where}: ${cause}`, { cause });
}

/** Goes by way of the socket's folder, since an address holds only 107 bytes. */
export async function withOwnSocket<T>(path: string, use: (short: string) => Promise<T>) {
  const folder = await open(dirname(path));
  try {
    const short = `/proc/self/fd/${folder.fd}/${basename(path)}`;
    if ((await stat(short)).uid !== process.geteuid?.()) throw new Error("it is another user's");
    return await use(short);
  } finally {
    await folder.close();
  }
}

function send(address: Address, options: http.RequestOptions, body?: string | Uint8Array) {
  const begin = (client: typeof http | typeof https, url: URL | string, more: object) =>
    new Promise<http.IncomingMessage>((resolve, reject) => {
      const request = client.request(url, { ...options, ...more, agent: false }, resolve);
      request.setSocketKeepAlive(true);
      request.on("error", reject).end(body);
    });
  if ("socket" in address) {
    return withOwnSocket(address.socket, (socketPath) =>
      begin(http, "http://localhost", { socketPath }),
    );
  }
  const { url, key } = address;
  return begin(url.protocol === "https:" ? https : http, url, {
    path: url.pathname.replace(/\/+$/, "") + options.path,
    headers: { ...options.headers, ...(key && { authorization: `Bearer ${key}` }) },
  });
}

/** Yields the reply's body. Leaving early hangs up, which cancels the request. */
async function* exchange(address: Address, method: string, path: string, request: Request) {
  if (!/^[A-Z]+ \/[!-~]*$/.test(`${method} ${path}`)) {
    throw invalid("give a method like GET and an escaped path like /v1/status");
  }
  const { body, signal, listener } = request;
  const isRaw = body instanceof Uint8Array;
  const content = isRaw ? body : (JSON.stringify(body) ?? "");
  const headers = {
    accept: listener ? "text/event-stream" : "application/json",
    "content-type": isRaw ? "application/octet-stream" : "application/json",
    "content-length": Buffer.byteLength(content),
    ...request.headers,
  };
  try {
    const reply = await send(address, { method, path, headers, signal }, content);
    const status = reply.statusCode ?? 0;
    if (status >= 300) throw refusal(status, parse(String(await readAll(reply)), status));
    yield* reply as AsyncIterable<Buffer>;
  } catch (error) {
    throw error instanceof errors.HutchError ? error : lost(address, error, signal);
  }
}

async function readAll(body: AsyncIterable<Buffer>): Promise<Buffer> {
  const pieces = [];
  for await (const piece of body) pieces.push(piece);
  return Buffer.concat(pieces);
}

async function* lines(body: AsyncIterable<Buffer>) {
  const decoder = new TextDecoder();
  let begun = "";
  for await (const piece of body) {
    const parts = decoder.decode(piece, { stream: true }).split("\n");
    parts[0] = begun + parts[0];
    begun = parts.pop() ?? "";
    yield* parts;
  }
}

export function download(address: Address, path: string): Promise<Buffer> {
  return readAll(exchange(address, "GET", path, {}));
}

export async function call(address: Address, method: string, path: string, request: Request = {}) {
  const body = exchange(address, method, path, request);
  if (!request.listener) return parse(String(await readAll(body)) || "{}");
  let name = "";
  for await (const line of lines(body)) {
    if (line.startsWith("event:")) name = line.slice("event:".length).trim();
    if (!line.startsWith("data:")) continue;
    const data = parse(line.slice("data:".length));
    if (name === "result") return data;
    if (name === "error") throw refusal(200, data);
    await request.listener(name, data);
  }
  throw new errors.UnavailableError("the server ended the stream before its result");
}
