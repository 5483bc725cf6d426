import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import { call, download, linesOf, send, stream, url } from "../api";
import { duration, relativeTime, size } from "../format";
import { isAbort, messageOf, useAction, useLoad } from "../hooks";
import { tryJson } from "../json";
import type { AgentRun, AgentStep } from "../types";
import {
  Badge,
  Card,
  DangerButton,
  Empty,
  Facts,
  Fold,
  Heading,
  IconButton,
  Problem,
  Table,
} from "../ui/basics";
import { abridged, FailureNote, Log, type Piece, Text, withPiece } from "../ui/output";
import { type ModelCall, ModelCalls, recordingReader } from "./model-calls";

const MAX_PATCH_LINES = 5000;

interface Progress {
  steps: AgentStep[];
  logs: Record<number, Piece[]>;
  calls: ModelCall[];
  ended?: boolean;
  problem?: string;
}

type Update = (change: (old: Progress) => Partial<Progress>) => void;

/** Returns what fetches the calls that are new since the last time. Its turns do not overlap. */
function trajectoryFollower(
  path: string,
  signal: AbortSignal,
  update: Update,
): () => Promise<void> {
  const read = recordingReader();
  let offset = 0;
  let turn = Promise.resolve();
  async function fetchNew(): Promise<void> {
    for await (const line of linesOf(
      await send(`${path}/trajectory?offset=${offset}`, { signal }),
    )) {
      offset += new Blob([line]).size + 1;
      const made = read(tryJson(line));
      update(({ calls }) => ({ calls: [...calls, made] }));
    }
  }
  return () => (turn = turn.then(fetchNew, fetchNew));
}

/** The stream starts from the beginning, so this is the same during the run and afterwards. */
function useProgress(path: string): Progress {
  const [progress, setProgress] = useState<Progress>({ steps: [], logs: {}, calls: [] });
  useEffect(() => {
    const leaving = new AbortController();
    const update: Update = (change) => setProgress((old) => ({ ...old, ...change(old) }));
    const fail = (error: unknown): void =>
      update(() => (isAbort(error) ? {} : { problem: messageOf(error) }));
    const followTrajectory = trajectoryFollower(path, leaving.signal, update);
    const listeners = {
      step: (step: AgentStep) =>
        update(({ steps }) => ({
          steps: [...steps.filter(({ index }) => index !== step.index), step],
        })),
      log: ({ step, text }: { step: number; text: string }) =>
        update(({ logs }) => ({
          logs: { ...logs, [step]: withPiece(logs[step] ?? [], { text }) },
        })),
      model: () => void followTrajectory().catch(fail),
    };
    stream<AgentRun>(`${path}/events`, { signal: leaving.signal }, listeners)
      .then((run) => (run.model_calls > 0 ? followTrajectory() : undefined))
      .catch(fail)
      .finally(() => update(() => ({ ended: true })));
    return () => leaving.abort();
  }, [path]);
  return progress;
}

function Step({ step, log = [] }: { step: AgentStep; log?: Piece[] }): VNode {
  const summary = (
    <>
      <span class="spring">{step.name}</span>
      {Boolean(step.exit_code) && <span class="muted">exit code {step.exit_code}</span>}
      {step.status && <span class="muted">{duration(step.wall_ms)}</span>}
      <Badge word={step.status ?? "running"} />
    </>
  );
  return (
    <Fold summary={summary} open={step.status !== "ok" || step.name === "run"}>
      {() => (
        <>
          {step.command && <code class="muted brief">{step.command}</code>}
          {log.length > 0 ? (
            <Log pieces={log} label={`Log of ${step.name}`} />
          ) : (
            <p class="muted">No output.</p>
          )}
        </>
      )}
    </Fold>
  );
}

const LINE_KINDS: [RegExp, string][] = [
  [/^(diff|index|\+\+\+|---) /, "file"],
  [/^@@/, "hunk"],
  [/^\+/, "added"],
  [/^-/, "removed"],
];

function Patch({ patch }: { patch: string }): VNode {
  const lines = abridged(patch).split("\n", MAX_PATCH_LINES);
  return (
    <>
      {lines.join("\n").trimEnd() !== patch.trimEnd() && (
        <p class="notice">This is only the start of the patch. Download it to read all of it.</p>
      )}
      <pre class="log patch" tabIndex={0}>
        {lines.map((line, index) => (
          <span key={index} class={LINE_KINDS.find(([pattern]) => pattern.test(line))?.[1]}>
            {line}
            {"\n"}
          </span>
        ))}
      </pre>
    </>
  );
}

export function AgentRunView({ id }: { id: string }): VNode {
  const path = url`/v1/agent-runs/${id}`;
  const progress = useProgress(path);
  const { value: run, problem, reload } = useLoad<AgentRun>(path, progress.ended ? 0 : 1000);
  const action = useAction(reload);
  const saver = (route: string, name: string): VNode => (
    <IconButton
      icon="download"
      label={`Download ${name}`}
      act={() => action.perform(() => download(`${path}/${route}`, name))}
    />
  );
  return (
    <>
      <Heading title={run?.agent ?? id} back={["Agents and plans", "#/agents"]}>
        {run && !run.status && (
          <DangerButton
            label="Cancel"
            act={() => action.perform(() => call(`${path}/cancel`, { method: "POST" }))}
          />
        )}
      </Heading>
      <Problem text={action.problem ?? problem ?? progress.problem} />
      {run && (
        <>
          <Facts
            facts={{
              Status: <Badge word={run.status ?? run.state} />,
              ...(run.score && { Score: <Badge word={run.score.status} /> }),
              Took: duration(run.usage.wall_ms),
              Started: relativeTime(run.created_at),
              Id: <span class="id">{id}</span>,
            }}
          />
          {run.error && <FailureNote failure={run.error} />}
          {run.task && <Text text={run.task} />}
          <div class="side-by-side">
            <Card title="Steps" tools={saver("log", "log.txt")}>
              {progress.steps.map((step) => (
                <Step key={step.index} step={step} log={progress.logs[step.index]} />
              ))}
            </Card>
            <div class="stack">
              <Card
                title="Model calls"
                tools={progress.calls.length > 0 && saver("trajectory", "trajectory.jsonl")}
              >
                <ModelCalls calls={progress.calls} />
              </Card>
              <Card title="Patch" tools={run.patch && saver("patch", "changes.patch")}>
                {run.patch ? (
                  <Patch patch={run.patch} />
                ) : (
                  <Empty title="No changes">
                    {!run.status && "The patch is taken when the agent ends."}
                  </Empty>
                )}
              </Card>
              {run.files.length > 0 && (
                <Card title="Result files">
                  <Table columns={["File", "Size", ""]}>
                    {run.files.map((file) => (
                      <tr key={file.path}>
                        <td class="name">{file.path}</td>
                        <td class="muted">{size(file.size)}</td>
                        <td class="last">{saver(url`files?path=${file.path}`, file.path)}</td>
                      </tr>
                    ))}
                  </Table>
                </Card>
              )}
            </div>
          </div>
        </>
      )}
    </>
  );
}
