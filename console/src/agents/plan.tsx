import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import { call, url } from "../api";
import { duration, relativeTime } from "../format";
import { useAction, useLoad } from "../hooks";
import type { Plan, PlanStep } from "../types";
import { Artifacts } from "../ui/artifacts";
import { Badge, Card, DangerButton, Empty, Facts, Fold, Heading, Problem } from "../ui/basics";
import { Editor } from "../ui/editor";
import { FailureNote, Log, Text, Value, withPiece } from "../ui/output";
import { ModelCalls } from "./model-calls";

const Code = ({ code }: { code: string }): VNode => (
  <Editor key={code} language="python" code={code} />
);

function Step({ step }: { step: PlanStep }): VNode {
  const summary = (
    <>
      <span class="muted">{step.id}</span>
      <code>{step.function_name}</code>
      <span class="muted brief spring">{step.thought}</span>
      <Badge word={step.status} />
    </>
  );
  const printed = withPiece([{ text: step.stdout }], { text: step.stderr, stream: "stderr" });
  return (
    <Fold summary={summary} open>
      {() => (
        <>
          {step.repairs.map(({ code, error }, index) => (
            <Fold key={index} summary={`Attempt ${index + 1} failed with ${error.type}`}>
              {() => [<Code key="code" code={code} />, <FailureNote key="error" failure={error} />]}
            </Fold>
          ))}
          {step.code === null ? <Value value={step.args} /> : <Code code={step.code} />}
          {Boolean(step.stdout || step.stderr) && (
            <Log pieces={printed} label={`Printed by step ${step.id}`} />
          )}
          {step.error && <FailureNote failure={step.error} />}
          {step.status === "ok" && <Value value={step.result} />}
          <Artifacts products={step} />
        </>
      )}
    </Fold>
  );
}

export function PlanView({ id }: { id: string }): VNode {
  const path = url`/v1/plans/${id}`;
  const [isLive, setLive] = useState(true);
  const { value: plan, problem, reload } = useLoad<Plan>(path, isLive ? 500 : 0);
  const action = useAction(reload);
  useEffect(() => setLive(plan ? plan.status === "running" : !problem), [plan, problem]);
  const calls =
    plan?.model_calls.map((made) => ({
      ...made,
      title: made.purpose,
      earlier: 0,
      ms: made.wall_ms,
    })) ?? [];
  return (
    <>
      <Heading title="Plan" back={["Agents and plans", "#/agents"]}>
        {plan?.status === "running" && (
          <DangerButton
            label="Cancel"
            act={() => action.perform(() => call(`${path}/cancel`, { method: "POST" }))}
          />
        )}
      </Heading>
      <Problem text={action.problem ?? problem} />
      {plan && (
        <>
          <Facts
            facts={{
              Status: <Badge word={plan.status} />,
              Took: duration(plan.wall_ms),
              Started: relativeTime(plan.created_at),
              Id: <span class="id">{id}</span>,
            }}
          />
          {plan.error && <FailureNote failure={plan.error} />}
          <Text text={plan.prompt} />
          <div class="side-by-side">
            <Card title="Steps">
              {plan.steps.length === 0 && (
                <Empty title="No steps">{isLive && "The model is planning."}</Empty>
              )}
              {plan.steps.map((step) => (
                <Step key={step.id} step={step} />
              ))}
            </Card>
            <div class="stack">
              {plan.status === "ok" && (
                <Card title="Answer">
                  <div class="stack">
                    <Value value={plan.result} />
                  </div>
                </Card>
              )}
              <Card title="Model calls">
                <ModelCalls calls={calls} />
              </Card>
            </div>
          </div>
        </>
      )}
    </>
  );
}
