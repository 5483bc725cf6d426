/** Third-party agents, which Hutch installs from a recipe and runs on a task. */

import { eventPages, sendAnswer, type Answer, type ModelEvent } from "./controller.js";
import type { Link } from "./link.js";
import type { Cancellable } from "./options.js";
import type { AgentResult } from "./results.js";
import { query, type Listener } from "./wire.js";

const QUIET_S = 2;

export type Policy = (call: ModelEvent & { event: "request" }) => Answer | Promise<Answer>;

/** An agent's work on one task. It goes on whether or not you wait. */
export class AgentRun {
  readonly id: string;
  readonly #root: Link;
  readonly #link: Link;

  /** @internal */
  constructor(root: Link, id: string) {
    this.id = id;
    this.#root = root;
    this.#link = root.child("v1/agent-runs", id);
  }

  info(): Promise<AgentResult> {
    return this.#link.call("GET");
  }

  /** Waits for its end. `onLog` gets the log from the start. */
  wait(options: { onLog?: (text: string) => unknown } & Cancellable = {}): Promise<AgentResult> {
    const listener: Listener = (name, data) => name === "log" && options.onLog?.(String(data.text));
    return this.#link.call("GET", "/events", { listener, signal: options.signal });
  }

  /**
   * Answers each model call with `policy`, until the run ends. If that throws, so does this.
   * The run must have been started with `model: { mode: "controller" }`.
   */
  async control(policy: Policy, options: Cancellable = {}): Promise<AgentResult> {
    const pages = eventPages(this.#root, { agent_run: this.id, wait_s: QUIET_S }, options.signal);
    for (;;) {
      const events = (await pages.next()).value;
      for (const event of events) {
        if (event.event === "request") await sendAnswer(this.#root, event.id, await policy(event));
      }
      // A run that ended long ago has no events left.
      if (events.length === 0 || events.at(-1)?.event === "result") {
        const run = await this.info();
        if (run.state === "ended") return run;
      }
    }
  }

  /** The exact bytes, for `git apply`. */
  patch(): Promise<Uint8Array> {
    return this.#link.download("/patch");
  }

  /** Its model calls, as JSON Lines. */
  trajectory(): Promise<Uint8Array> {
    return this.#link.download("/trajectory");
  }

  /** One of the files that the agent left as results. */
  readFile(path: string): Promise<Uint8Array> {
    return this.#link.download(`/files${query({ path })}`);
  }

  cancel(): Promise<AgentResult> {
    return this.#link.call("POST", "/cancel");
  }

  /** Deletes all that is kept of a run that has ended. */
  async delete(): Promise<void> {
    await this.#link.call("DELETE");
  }
}
