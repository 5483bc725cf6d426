/** The model service's controller loop, in which your program answers an agent's model calls. */

import type { Link } from "./link.js";
import { query } from "./wire.js";

/** The assistant's text, its message, a whole reply, or the API's own form of an answer. */
export type Answer = string | object;

export type ModelEvent = {
  sequence: number;
  sandbox: string | null;
  agentRun: string | null;
  batch: string | null;
  task: string | null;
  sample: number;
} & (
  | { event: "request"; id: string; index: number; path: string; request: Record<string, unknown> }
  | { event: "cancel"; id: string }
  | { event: "end"; reason: string; exitCode: number | null }
  | { event: "result"; result: Record<string, unknown> }
);

/**
 * Fetches events a page at a time, so that no connection is held while the caller thinks.
 * @internal
 */
export async function* eventPages(
  root: Link,
  filters: Record<string, string | number | undefined>,
  signal?: AbortSignal,
): AsyncGenerator<ModelEvent[], never> {
  for (let after: number | undefined; ;) {
    const path = `/v1/model-events${query({ ...filters, after })}`;
    const page: { events: ModelEvent[]; next: number } = await root.call("GET", path, { signal });
    yield page.events;
    after = page.next;
  }
}

function answerFields(answer: Answer): object {
  if (typeof answer === "string") return { message: answer };
  const has = (...names: string[]) => names.some((name) => name in answer);
  if (has("choices", "object", "type")) return { response: answer };
  return has("message", "response", "error") ? answer : { message: answer };
}

/** @internal */
export async function sendAnswer(root: Link, id: string, answer: Answer): Promise<boolean> {
  const request = root.child("v1/model-requests", id);
  return (await request.json("POST", "/answer", { body: answerFields(answer) })).delivered === true;
}
