// The parts of the native API's replies that the console reads. GET /openapi.json has the rest.

export type Language = "python" | "javascript" | "bash";

export interface Failure {
  type: string;
  message: string;
  traceback?: string | null;
}

export interface Artifact {
  path: string;
  mime_type: string;
  content_base64: string;
}

export interface RefusedHost {
  host: string;
  reason: string;
  fix: string | null;
}

export interface Products {
  artifacts: Artifact[];
  skipped_artifacts: { path: string; reason: string }[];
  refused_hosts: RefusedHost[];
}

export interface RunResult extends Products {
  status: string;
  result: unknown;
  stderr: string;
  exit_code: number;
  error: Failure | null;
  usage: {
    wall_ms: number;
    queue_ms: number;
    cpu_ms: number;
    peak_memory_kb: number;
    start: string;
  };
}

export interface Key {
  name: string;
  admin: boolean;
  quotas: Record<string, number>;
  usage: Record<string, number>;
}

export interface Status {
  healthy: boolean;
  fault: string | null;
  running: number;
  queued: number;
  concurrency: number;
  queue_size: number;
  version: string;
  isolation: string;
  isolations: Record<string, { available: boolean; fault: string | null; abilities: string[] }>;
  enforcement: string | null;
  network: string | string[];
  pools: {
    environment: string;
    isolation: string;
    template: string | null;
    memory_mb: number;
    ready: number;
    preparing: number;
    uses: number;
  }[];
}

export interface Second {
  runs: number;
  p50_ms: number | null;
  p99_ms: number | null;
}

export interface Finding {
  verdict: string;
  subject: string;
  finding: string;
  fix: string | null;
}

export interface Packages {
  requested: string[];
  installed: Record<string, string>;
}

export interface Environment {
  name: string;
  image: { source: string } | null;
  interpreters: Record<Language, string | null>;
  pip: Packages;
  npm: Packages;
}

export interface Sandbox {
  id: string;
  state: string;
  environment: string;
  isolation: string;
  expires_at: string | null;
  ttl_s: number;
  on_expiry: string;
  labels: Record<string, string>;
  limits: { memory_mb: number; disk_mb: number };
  usage: { cpu_percent: number; memory_kb: number; disk_kb: number };
  interruption: { reason: string } | null;
}

export interface FileEntry {
  path: string;
  name: string;
  type: string;
  target: string | null;
  target_type: string | null;
  size: number;
  modified_at: string;
}

export interface AgentStep {
  index: number;
  name: string;
  command: string | null;
  status: string | null;
  exit_code: number | null;
  wall_ms: number;
}

export interface AgentSummary {
  id: string;
  agent: string;
  kind: "init" | "run";
  batch: string | null;
  task_id: string | null;
  state: string;
  status: string | null;
  error: Failure | null;
  model_calls: number;
  score: { status: string } | null;
  created_at: string;
  usage: { wall_ms: number };
}

export interface AgentRun extends AgentSummary {
  task: string | null;
  patch: string | null;
  files: { path: string; size: number }[];
}

export interface PlanSummary {
  id: string;
  status: string;
  prompt: string;
  created_at: string;
  wall_ms: number;
  error: Failure | null;
}

export interface PlanStep extends Products {
  id: number;
  thought: string | null;
  function_name: string;
  status: string;
  args: unknown;
  result: unknown;
  error: Failure | null;
  code: string | null;
  stdout: string;
  stderr: string;
  repairs: { code: string; error: Failure }[];
}

export interface Plan extends PlanSummary {
  result: unknown;
  steps: PlanStep[];
  model_calls: {
    purpose: string;
    model: string;
    messages: unknown[];
    reply: string | null;
    error: string | null;
    wall_ms: number;
  }[];
}
