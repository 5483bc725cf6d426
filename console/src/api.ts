// The console's only way to the server.
import { parseJson } from "./json";

// Not a cookie: those are shared with every other port of the host.
const KEY_ITEM = "hutch.key";

export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export const keyEvents = new EventTarget();

export const storedKey = (): string | null => sessionStorage.getItem(KEY_ITEM);

export function storeKey(key: string | null): void {
  if (key === null) sessionStorage.removeItem(KEY_ITEM);
  else sessionStorage.setItem(KEY_ITEM, key);
  keyEvents.dispatchEvent(new Event("change"));
}

/** A template tag that percent-encodes each value. */
export function url(parts: TemplateStringsArray, ...values: (string | number)[]): string {
  return String.raw(parts, ...values.map((value) => encodeURIComponent(value)));
}

export interface CallOptions {
  method?: string;
  /** An object is sent as JSON, a string is JSON already, and a file is sent as it is. */
  body?: object | string | Blob;
  signal?: AbortSignal;
}

export async function send(
  path: string,
  options: CallOptions = {},
  accept?: string,
): Promise<Response> {
  const { body, signal, method = body === undefined ? "GET" : "POST" } = options;
  const headers = new Headers();
  const key = storedKey();
  if (key) headers.set("Authorization", `Bearer ${key}`);
  if (accept) headers.set("Accept", accept);
  const isReady = body === undefined || body instanceof Blob || typeof body === "string";
  const request = { method, headers, signal, body: isReady ? body : JSON.stringify(body) };
  const response = await fetch(path, { ...request, cache: "no-store" }).catch((error: unknown) => {
    throw signal?.aborted
      ? error
      : new Refusal(0, "The server does not answer. Is hutch serve running?");
  });
  if (response.ok) return response;
  if (response.status === 401) keyEvents.dispatchEvent(new Event("refused"));
  throw refusalOf(response.status, await response.json().catch(() => null));
}

function refusalOf(status: number, reply: unknown): Refusal {
  const message = (reply as { error?: { message?: string } } | null)?.error?.message;
  return new Refusal(status, message ?? `The server answered ${status}.`);
}

export async function call<Reply>(path: string, options?: CallOptions): Promise<Reply> {
  const text = await (await send(path, options)).text();
  return (text ? parseJson(text) : null) as Reply;
}

export type Listeners = Record<string, (data: never) => void>;

/** Tells each event to its listener, and returns the data of the last, `result`. */
export async function stream<Result>(
  path: string,
  options: CallOptions,
  listeners: Listeners,
): Promise<Result> {
  const response = await send(path, options, "text/event-stream");
  let name = "";
  for await (const line of linesOf(response)) {
    if (line.startsWith("event:")) name = line.slice("event:".length).trim();
    if (!line.startsWith("data:")) continue;
    const data = parseJson(line.slice("data:".length));
    if (name === "result") return data as Result;
    if (name === "error") throw refusalOf(500, data);
    listeners[name]?.(data as never);
  }
  throw new Refusal(0, "The server hung up before the end.");
}

/** Leaves out a last line that has no end. */
export async function* linesOf(response: Response): AsyncGenerator<string> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let begun = "";
  for (let piece; (piece = (await reader?.read())?.value) !== undefined;) {
    const lines = piece.split("\n");
    lines[0] = begun + (lines[0] ?? "");
    begun = lines.pop() ?? "";
    yield* lines;
  }
}

/** A browser cannot set a handshake's headers, so the key travels as a subprotocol. */
export function openSocket(path: string): WebSocket {
  const key = btoa(storedKey() ?? "")
    .replaceAll("/", "_")
    .replaceAll("+", "-")
    .replaceAll("=", "");
  const socket = new WebSocket(location.origin.replace("http", "ws") + path, [
    "hutch",
    `hutch.key.${key}`,
  ]);
  socket.binaryType = "arraybuffer";
  return socket;
}

/** The type keeps a browser from ever showing a guest's file under the console's origin. */
export function saveAs(path: string, content: BlobPart): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.download = path.slice(path.lastIndexOf("/") + 1);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10_000);
}

export async function download(route: string, path: string): Promise<void> {
  saveAs(path, await (await send(route)).blob());
}
