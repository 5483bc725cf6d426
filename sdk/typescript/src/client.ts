import { AgentRun } from "./agents.js";
import { eventPages, sendAnswer, type Answer, type ModelEvent } from "./controller.js";
import { Link } from "./link.js";
import type { AgentOptions, Cancellable, RunOptions, SandboxOptions } from "./options.js";
import { startOnProject } from "./project.js";
import type { RunResult, SandboxInfo } from "./results.js";
import { Sandbox } from "./sandbox.js";
import { Server } from "./server.js";
import { query, toFields } from "./wire.js";

/** The client. Closing it stops the private server, if one was started. */
export class Hutch implements AsyncDisposable {
  /** @internal */
  readonly link: Link;
  /** The server keeps only its newest uploads, so each waits until the one before is used. */
  #lastUpload: Promise<unknown> = Promise.resolve();

  /** Uses `url` or HUTCH_URL, then this user's local server, and then a private one. */
  constructor(options: { url?: string; apiKey?: string } = {}) {
    this.link = new Link(new Server(options.url, options.apiKey));
  }

  /** Runs code in a fresh sandbox. It is Python unless the options say otherwise. */
  run<T = unknown>(code: string, options: RunOptions = {}): Promise<RunResult<T>> {
    return this.link.run("/v1/run", { ...options, language: options.language ?? "python", code });
  }

  /** Makes a sandbox, which closing deletes. */
  async createSandbox(options: SandboxOptions = {}): Promise<Sandbox> {
    const body = toFields(options);
    const { id } = await this.link.call<SandboxInfo>("POST", "/v1/sandboxes", { body });
    return new Sandbox(this.link, id, true);
  }

  /** A sandbox that exists already. Closing this handle leaves it alone. */
  sandbox(id: string): Sandbox {
    return new Sandbox(this.link, id, false);
  }

  /** Those that have all these labels, newest first. */
  async listSandboxes(labels: Record<string, string> = {}): Promise<SandboxInfo[]> {
    type Page = { sandboxes: SandboxInfo[]; next: string | null };
    const label = Object.entries(labels).map(([name, value]) => `${name}=${value}`);
    const found: SandboxInfo[] = [];
    for (let after: string | undefined; ;) {
      const page: Page = await this.link.call("GET", `/v1/sandboxes${query({ label, after })}`);
      found.push(...page.sandboxes);
      if (!page.next) return found;
      after = page.next;
    }
  }

  async deleteSnapshot(idOrName: string): Promise<void> {
    await this.link.child("v1/snapshots", idOrName).call("DELETE");
  }

  /** Starts an agent on a task. With `recipe`, it is one of your own. */
  async startAgent(agent: string, task: string, options: AgentOptions = {}): Promise<AgentRun> {
    const { project, ...rest } = options;
    const body = toFields({ ...rest, agent, task });
    if (project === undefined) {
      return this.agentRun(String((await this.link.json("POST", "/v1/agent-runs", { body })).id));
    }
    const started = this.#lastUpload.then(() => startOnProject(this.link, body, project));
    this.#lastUpload = started.catch(() => undefined);
    return this.agentRun(String((await started).id));
  }

  agentRun(id: string): AgentRun {
    return new AgentRun(this.link, id);
  }

  /** The calls that wait for a controller, and what becomes of their agents. It never ends. */
  async *modelEvents(
    options: { batch?: string; sandbox?: string } & Cancellable = {},
  ): AsyncGenerator<ModelEvent, void> {
    const { batch, sandbox, signal } = options;
    for await (const page of eventPages(this.link, { batch, sandbox }, signal)) yield* page;
  }

  /** Answers a "request" of `modelEvents`. False if the agent no longer waits for it. */
  answer(requestId: string, answer: Answer): Promise<boolean> {
    return sendAnswer(this.link, requestId, answer);
  }

  /** Calls any route of the API that answers with JSON. Names stay as the API has them. */
  async request<T = unknown>(method: string, path: string, body?: unknown): Promise<T> {
    return (await this.link.json(method, path, { body })) as T;
  }

  close(): Promise<void> {
    return this.link.server.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
