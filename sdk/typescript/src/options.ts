/** The options of requests. Each has the meaning of the API's field, and its name in camel case. */

import type { MimeBundle, Output } from "./results.js";

export type Content = string | Uint8Array;

export interface Cancellable {
  /** Aborting cancels the work on the server. */
  signal?: AbortSignal;
}

export interface Streaming extends Cancellable {
  /** Streams the output, which the result then does not repeat. A promise is awaited. */
  onOutput?: (output: Output) => unknown;
}

export interface Limits {
  timeoutS?: number;
  cpuS?: number;
  memoryMb?: number;
  processes?: number;
  diskMb?: number;
  openFiles?: number;
  outputKb?: number;
}

export interface GuestOptions {
  files?: Record<string, Content>;
  env?: Record<string, string>;
  environment?: string;
  isolation?: "native" | "gvisor" | "wasm";
  network?: "off" | "public" | string[];
  limits?: Limits;
}

export interface RunOptions extends GuestOptions, Streaming {
  language?: "python" | "javascript" | "bash";
  /** With these, even `{}`, `main` is called. */
  arguments?: object;
  outputs?: Record<string, string>;
  stdin?: Content;
}

export interface Lifetime {
  ttlS?: number;
  idleS?: number;
  onExpiry?: "delete" | "pause" | "stop";
}

export interface SandboxOptions extends GuestOptions, Lifetime {
  labels?: Record<string, string>;
  mounts?: { name: string; path?: string; writable?: boolean }[];
  cwd?: string;
  snapshot?: string;
}

export interface CommandOptions extends Streaming {
  timeoutS?: number;
  outputKb?: number;
}

export interface ExecOptions extends CommandOptions {
  cwd?: string;
  env?: Record<string, string>;
  user?: string;
  stdin?: Content;
}

export interface StartOptions extends Omit<ExecOptions, keyof Streaming> {
  keepStdin?: boolean;
  tag?: string;
}

export interface CellOptions extends CommandOptions {
  env?: Record<string, string>;
  onDisplay?: (bundle: MimeBundle) => unknown;
}

export interface ModelServiceOptions {
  mode?: "proxy" | "controller" | "replay";
  name?: string;
  url?: string;
  key?: string;
  replay?: string | object[];
  port?: number;
  batch?: string;
  task?: string;
  sample?: number;
  maxCalls?: number;
  maxTokens?: number;
  controllerTimeoutS?: number;
}

export interface AgentOptions extends Omit<SandboxOptions, "cwd"> {
  /** A folder, which is packed with `tar`, or a tar. The agent works on a copy. */
  project?: Content;
  recipe?: string;
  source?: string;
  image?: string;
  model?: ModelServiceOptions;
  sandbox?: string;
  keepSandbox?: boolean;
  projectPath?: string;
  baseCommit?: string;
  setup?: string;
  score?: string;
  timeoutS?: number;
  scoreTimeoutS?: number;
  batch?: string;
  taskId?: string;
  sample?: number;
  resume?: boolean;
}
