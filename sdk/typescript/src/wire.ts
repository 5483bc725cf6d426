/** Between the SDK's objects and the API's JSON. */

import { InvalidRequestError } from "./errors.js";
import type { CellOptions, Content } from "./options.js";
import type { MimeBundle } from "./results.js";

export type Json = Record<string, unknown>;
export type Listener = (name: string, data: Json) => unknown;

/** These hold the caller's or the guest's data, whose names must stay as they are. */
const VERBATIM = new Set(["result", "args", "labels", "attributes", "displays", "request"]);
const NESTED_OPTIONS = new Set(["limits", "model"]);
const LOCAL_OPTIONS = new Set(["signal", "onOutput", "onDisplay", "onStep"]);

export function invalid(message: string): InvalidRequestError {
  return new InvalidRequestError(400, "invalid_request", message);
}

/** A name or id as part of a path, where it must not lead to another route. */
export function segment(name: string): string {
  if (/^(?!\.\.?$)[\w.-]+$/.test(name)) return name;
  throw invalid(`'${name}' cannot be a name or id; use letters, digits, '.', '_' and '-'`);
}

/** An array repeats its name. */
export function query(values: Record<string, string | string[] | number | boolean | undefined>) {
  const pairs = Object.entries(values).flatMap(([name, value]) =>
    [value ?? []].flat().map((item) => `${name}=${encodeURIComponent(item)}`),
  );
  return `?${pairs.join("&")}`;
}

const base64 = (content: Content) => Buffer.from(content).toString("base64");

export function toFields(options: object): Json {
  const fields: Json = {};
  for (const [name, value] of Object.entries(options)) {
    if (value == null || LOCAL_OPTIONS.has(name)) continue;
    if (name === "files") {
      const files = Object.entries<Content>(value);
      fields.files = files.map(([path, content]) => ({ path, content_base64: base64(content) }));
    } else if (name === "stdin") {
      fields.stdin_base64 = base64(value);
    } else {
      const field = name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
      fields[field] = NESTED_OPTIONS.has(name) ? toFields(value) : value;
    }
  }
  return fields;
}

function fromField([field, value]: [string, unknown]): [string, unknown] {
  const name = field.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  if (name.endsWith("Base64") && typeof value === "string") {
    const bytes = Buffer.from(value, "base64");
    return [name === "contentBase64" ? "content" : name.replace("Base64", "Bytes"), bytes];
  }
  return [name, VERBATIM.has(name) ? value : fromFields(value)];
}

export function fromFields<T>(value: unknown): T {
  if (Array.isArray(value)) return value.map(fromFields) as T;
  if (typeof value !== "object" || value === null) return value as T;
  return Object.fromEntries(Object.entries(value).map(fromField)) as T;
}

export function outputListener({ onOutput, onDisplay }: CellOptions): Listener | undefined {
  if (!onOutput && !onDisplay) return undefined;
  return (name, data) => {
    if (name === "display") return onDisplay?.(data.bundle as MimeBundle);
    if (name !== "stdout" && name !== "stderr" && name !== "output") return undefined;
    const { text, base64: exact } = data as { text: string; base64?: string };
    const bytes = exact ? Buffer.from(exact, "base64") : Buffer.from(text);
    return onOutput?.({ stream: name, text, data: bytes });
  };
}
