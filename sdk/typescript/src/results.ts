/** What the server answers. Each member has the meaning of the API's field. */

export type MimeBundle = Record<string, unknown>;

export interface Failure {
  type: string;
  message: string;
  traceback?: string | null;
}

export interface Artifact {
  path: string;
  mimeType: string;
  content: Uint8Array;
}

export interface Outcome {
  status: "ok" | "error" | "timeout" | "memory_limit" | "output_limit";
  exitCode: number;
  error: Failure | null;
  usage: { wallMs: number; cpuMs?: number; peakMemoryKb?: number };
  refusedHosts?: { host: string; port: number | null; reason: string; fix: string | null }[];
}

export interface ExecResult extends Outcome {
  stdout: string;
  stderr: string;
  /** Present if the output is not UTF-8. */
  stdoutBytes?: Uint8Array;
  stderrBytes?: Uint8Array;
}

export interface RunResult<T = unknown> extends ExecResult {
  /** What `main` returned. */
  result: T;
  artifacts: Artifact[];
  skippedArtifacts: { path: string; reason: string }[];
}

export interface CellResult<T = unknown> extends ExecResult {
  /** The last expression. */
  result: T;
  displays: MimeBundle[];
  executionCount: number | null;
  stateLost: boolean;
}

export interface SessionResult extends Outcome {
  output: string;
  outputBytes?: Uint8Array;
  shellEnded: boolean;
}

/** A piece of output. A session's is merged. */
export interface Output {
  stream: "stdout" | "stderr" | "output";
  text: string;
  data: Uint8Array;
}

export interface SandboxInfo {
  id: string;
  state: "running" | "paused" | "stopped" | "starting" | "stopping";
  environment: string;
  labels: Record<string, string>;
  createdAt: string;
  expiresAt: string | null;
}

export interface FileEntry {
  path: string;
  name: string;
  type: "file" | "folder" | "symlink" | "other";
  size: number;
  mode: string;
  modifiedAt: string;
  target: string | null;
}

export interface Step {
  id: number;
  thought: string | null;
  functionName: string;
  status: "pending" | "running" | "ok" | "error" | "skipped";
  args: Record<string, unknown>;
  result: unknown;
  error: Failure | null;
  code: string | null;
  stdout: string;
  stderr: string;
  artifacts: Artifact[];
  repairs: { code: string; error: Failure }[];
}

export interface Plan {
  id: string;
  status: "ok" | "error" | "timeout" | "cancelled";
  result: unknown;
  error: Failure | null;
  steps: Step[];
}

export interface AgentResult {
  id: string;
  agent: string;
  state: "queued" | "running" | "ended";
  status: Outcome["status"] | "cancelled" | "interrupted" | null;
  exitCode: number | null;
  error: Failure | null;
  sandbox: string | null;
  modelCalls: number;
  score: { status: string; exitCode: number | null } | null;
  output: string;
  patch: string | null;
}
