import type { VNode } from "preact";

import { duration, size } from "../format";
import { isObject } from "../json";
import type { Language, RunResult } from "../types";
import { Artifacts } from "../ui/artifacts";
import { Badge, Card, Empty, Facts, Problem } from "../ui/basics";
import type { Fault } from "../ui/editor";
import { FailureNote, Log, type Piece, Value } from "../ui/output";
import type { RunRequest } from "./draft";

export interface Outcome {
  request: RunRequest;
  pieces: Piece[];
  result?: RunResult;
  roundTripMs?: number;
  fault?: Fault;
}

/** The innermost place in the user's own file comes last in Python and bash, and first in Node. */
const PLACES: Record<Language, { pattern: RegExp; innermost: number }> = {
  python: { pattern: /\/main\.py", line (\d+)/g, innermost: -1 },
  javascript: { pattern: /main\.[cm]?js:(\d+)/g, innermost: 0 },
  bash: { pattern: /main\.sh: line (\d+)/g, innermost: -1 },
};

export function faultOf(language: Language, { error, stderr }: RunResult): Fault | undefined {
  if (!error) return undefined;
  const { pattern, innermost } = PLACES[language];
  const line = Number([...(error.traceback ?? stderr).matchAll(pattern)].at(innermost)?.[1]);
  return line > 0 ? { line, message: `${error.type}: ${error.message}` } : undefined;
}

function Returned({ request, value }: { request: RunRequest; value: unknown }): VNode {
  const fields =
    request.outputs && isObject(value) ? Object.entries(value) : [["result", value] as const];
  return (
    <>
      {fields.map(([name, field]) => (
        <div key={name} class="returned" role="group" aria-label={name}>
          <h3>
            {name} <span class="muted">{request.outputs?.[name]}</span>
          </h3>
          <Value value={field} />
        </div>
      ))}
    </>
  );
}

const Timing = ({
  result: { usage },
  roundTripMs,
}: {
  result: RunResult;
  roundTripMs: number;
}): VNode => (
  <Facts
    facts={{
      Ran: duration(usage.wall_ms),
      Waited: duration(usage.queue_ms),
      "Round trip": duration(roundTripMs),
      CPU: duration(usage.cpu_ms),
      Memory: size(usage.peak_memory_kb * 1024),
      Start: usage.start,
    }}
  />
);

export function OutcomeCard({
  outcome,
  busy,
  problem,
}: {
  outcome?: Outcome;
  busy: boolean;
  problem?: string;
}): VNode {
  const { request, result, pieces = [], roundTripMs = 0, fault } = outcome ?? {};
  const word = busy ? "running" : (result?.status ?? (outcome && !problem && "cancelled"));
  return (
    <Card title="Result" tools={<span role="status">{word && <Badge word={word} />}</span>}>
      <div class="stack">
        <Problem text={problem} />
        {!outcome && !problem && (
          <Empty title="Nothing has run yet">
            Press <kbd>Ctrl</kbd> <kbd>Enter</kbd>. Each run gets a sandbox that nobody has used.
          </Empty>
        )}
        {result && <Timing result={result} roundTripMs={roundTripMs} />}
        {result?.error && <FailureNote failure={result.error} line={fault?.line} />}
        {request?.arguments && result?.status === "ok" && (
          <Returned request={request} value={result.result} />
        )}
        {pieces.length > 0 && (
          <div class="returned">
            <h3>Printed</h3>
            <Log pieces={pieces} label="Printed" />
          </div>
        )}
        {result && <Artifacts products={result} />}
      </div>
    </Card>
  );
}
