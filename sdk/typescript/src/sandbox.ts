/** Long-lived sandboxes, and their processes, sessions, contexts and files. */

import { NotFoundError } from "./errors.js";
import type { Link } from "./link.js";
import type {
  CellOptions,
  CommandOptions,
  Content,
  ExecOptions,
  Lifetime,
  ModelServiceOptions,
  StartOptions,
  Streaming,
} from "./options.js";
import type { CellResult, ExecResult, FileEntry, SandboxInfo, SessionResult } from "./results.js";
import { outputListener, query, toFields } from "./wire.js";

/** Something that lives at a path on the server. */
abstract class Handle {
  /** @internal */
  protected readonly link: Link;

  /** @internal */
  constructor(link: Link) {
    this.link = link;
  }
}

/** A sandbox's files. Relative paths start from its folder, which is usually /workspace. */
export class Files extends Handle {
  read(path: string): Promise<Uint8Array> {
    return this.link.download(`/files${query({ path })}`);
  }

  async readText(path: string): Promise<string> {
    return Buffer.from(await this.read(path)).toString();
  }

  /** Makes missing folders. A write that fails leaves the old file whole. */
  write(path: string, content: Content, options: { mode?: number } = {}): Promise<FileEntry> {
    const route = `/files${query({ path, mode: options.mode?.toString(8) })}`;
    return this.link.call("PUT", route, { body: Buffer.from(content) });
  }

  stat(path: string): Promise<FileEntry> {
    return this.link.call("GET", `/files/stat${query({ path })}`);
  }

  async list(path = ".", options: { depth?: number } = {}): Promise<FileEntry[]> {
    const route = `/files/list${query({ path, ...options })}`;
    return (await this.link.call<{ entries: FileEntry[] }>("GET", route)).entries;
  }

  mkdir(path: string): Promise<FileEntry> {
    return this.link.call("POST", `/files/mkdir${query({ path })}`);
  }

  move(path: string, to: string): Promise<FileEntry> {
    return this.link.call("POST", `/files/move${query({ path, to })}`);
  }

  async remove(path: string, options: { recursive?: boolean } = {}): Promise<void> {
    await this.link.call("DELETE", `/files${query({ path, ...options })}`);
  }
}

abstract class Interpreter extends Handle {
  /** Stops what is running, and keeps the state. */
  async interrupt(): Promise<void> {
    await this.link.call("POST", "/interrupt");
  }

  async delete(): Promise<void> {
    await this.link.call("DELETE");
  }
}

/** A bash that keeps its folder, variables and jobs between commands. */
export class Session extends Interpreter {
  run(command: string, options: CommandOptions = {}): Promise<SessionResult> {
    return this.link.run("/run", { ...options, command }, { output: "" });
  }
}

/** An interpreter that keeps its variables between cells. */
export class Context extends Interpreter {
  readonly #language?: string;

  /** @internal */
  constructor(link: Link, language?: string) {
    super(link);
    this.#language = language;
  }

  run<T = unknown>(code: string, options: CellOptions = {}): Promise<CellResult<T>> {
    return this.link.run("/run", { ...options, code, language: this.#language });
  }

  /** Forgets every variable. */
  async restart(): Promise<void> {
    await this.link.call("POST", "/restart");
  }
}

/** A program in the background. */
export class Process extends Handle {
  readonly pid: number;

  /** @internal */
  constructor(sandbox: Link, pid: number) {
    super(sandbox.child("processes", String(pid)));
    this.pid = pid;
  }

  async wait(options: Streaming = {}): Promise<ExecResult> {
    const request = { listener: outputListener(options), signal: options.signal };
    const ended = await this.link.call<ExecResult>("GET", "/output", request);
    return { ...ended, stdout: ended.stdout ?? "", stderr: ended.stderr ?? "" };
  }

  /** Sends input to a process that was started with `keepStdin`. */
  async write(data: Content, options: { close?: boolean } = {}): Promise<void> {
    await this.link.call("POST", `/stdin${query(options)}`, { body: Buffer.from(data) });
  }

  async signal(signal: string | number = "SIGTERM"): Promise<void> {
    await this.link.call("POST", "/signal", { body: { signal } });
  }
}

/** Closing deletes it, if it came from `createSandbox`. */
export class Sandbox extends Handle implements AsyncDisposable {
  readonly id: string;
  readonly files: Files;
  #owned: boolean;

  /** @internal */
  constructor(root: Link, id: string, owned: boolean) {
    super(root.child("v1/sandboxes", id));
    this.id = id;
    this.files = new Files(this.link);
    this.#owned = owned;
  }

  /** Runs a program with its arguments, and no shell. */
  exec(command: string[], options: ExecOptions = {}): Promise<ExecResult> {
    return this.link.run("/exec", { ...options, command });
  }

  /** Starts a program in the background. */
  async start(command: string[], options: StartOptions = {}): Promise<Process> {
    const body = toFields({ ...options, command, background: true });
    return new Process(this.link, Number((await this.link.json("POST", "/exec", { body })).pid));
  }

  /** The session of that name. Its first command creates it. */
  session(name = "main"): Session {
    return new Session(this.link.child("sessions", name));
  }

  /** The context of that name. Its first cell creates it, for Python by default. */
  context(name = "main", options: { language?: "python" | "javascript" } = {}): Context {
    return new Context(this.link.child("contexts", name), options.language);
  }

  info(): Promise<SandboxInfo> {
    return this.link.call("GET");
  }

  /** Starts its time to live again. */
  extend(lifetime: Lifetime = {}): Promise<SandboxInfo> {
    return this.link.call("POST", "/extend", { body: toFields(lifetime) });
  }

  pause(): Promise<SandboxInfo> {
    return this.link.call("POST", "/pause");
  }

  /** Continues it if it is paused, and starts it if it is stopped. */
  resume(): Promise<SandboxInfo> {
    return this.link.call("POST", "/resume");
  }

  /** Ends its processes, and keeps its files. */
  stop(): Promise<SandboxInfo> {
    return this.link.call("POST", "/stop");
  }

  snapshot(name?: string): Promise<{ id: string; name: string | null }> {
    return this.link.call("POST", "/snapshots", { body: { name } });
  }

  /** The address of a server that listens in the sandbox. */
  port(port: number): Promise<{ url: string; browserUrl: string; token: string }> {
    return this.link.child("ports", String(port)).call("GET");
  }

  /** Returns the OpenAI-compatible URL that programs in the sandbox can call. */
  async startModelService(options: ModelServiceOptions = {}): Promise<string> {
    const body = toFields(options);
    return String((await this.link.json("POST", "/model-service", { body })).url);
  }

  async stopModelService(): Promise<void> {
    await this.link.call("DELETE", "/model-service");
  }

  async delete(): Promise<void> {
    await this.link.call("DELETE");
    this.#owned = false;
  }

  async close(): Promise<void> {
    try {
      if (this.#owned) await this.delete();
    } catch (error) {
      if (!(error instanceof NotFoundError)) throw error;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
