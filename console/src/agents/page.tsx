import type { VNode } from "preact";

import { stream } from "../api";
import type { PageProps } from "../app";
import { duration, relativeTime } from "../format";
import { useAction, useLoad } from "../hooks";
import type { AgentSummary, PlanSummary } from "../types";
import { Badge, Card, Empty, Form, Heading, Problem, Table } from "../ui/basics";
import { usePages } from "../ui/pages";
import { AgentRunView } from "./agent-run";
import { PlanView } from "./plan";

function AgentRuns(): VNode {
  const { value, problem, pager } = usePages<{ runs: AgentSummary[]; next: string | null }>(
    "/v1/agent-runs",
  );
  const row = (run: AgentSummary): VNode => (
    <tr key={run.id}>
      <td>
        <a href={`#/agents/runs/${run.id}`}>{run.agent}</a>
      </td>
      <td>
        <div class="brief">
          {run.kind === "init"
            ? "install"
            : [run.batch, run.task_id ?? run.id].filter(Boolean).join(" / ")}
        </div>
      </td>
      <td>
        <Badge word={run.status ?? run.state} />
      </td>
      <td>{run.score && <Badge word={run.score.status} />}</td>
      <td>{run.model_calls}</td>
      <td>{duration(run.usage.wall_ms)}</td>
      <td class="muted">{relativeTime(run.created_at)}</td>
    </tr>
  );
  return (
    <Card title="Agent runs">
      <Problem text={problem} />
      {value?.runs.length === 0 ? (
        <Empty title="No agent has run">
          Start one with{" "}
          <code>hutch agent run mini-swe-agent --project . --task "fix the failing test"</code>, and
          watch it here.
        </Empty>
      ) : (
        <Table columns={["Agent", "Task", "Status", "Score", "Model calls", "Took", "Started"]}>
          {value?.runs.map(row)}
        </Table>
      )}
      {pager}
    </Card>
  );
}

function Plans(): VNode {
  const { value, problem } = useLoad<{ plans: PlanSummary[] }>("/v1/plans", 2000);
  const action = useAction();
  // The request outlives this page, since hanging up would cancel the plan.
  const ask = (prompt: string): void =>
    action.perform(() =>
      stream(
        "/v1/plans",
        { body: { prompt } },
        { started: ({ id }: PlanSummary) => (location.hash = `#/agents/plans/${id}`) },
      ),
    );
  const row = (plan: PlanSummary): VNode => (
    <tr key={plan.id}>
      <td>
        <a class="brief" href={`#/agents/plans/${plan.id}`}>
          {plan.prompt}
        </a>
      </td>
      <td>
        <Badge word={plan.status} />
      </td>
      <td>{duration(plan.wall_ms)}</td>
      <td class="muted">{relativeTime(plan.created_at)}</td>
    </tr>
  );
  return (
    <Card title="Plans">
      <Form class="inline" submit={(field) => ask(field("prompt"))}>
        <input
          name="prompt"
          aria-label="Question"
          placeholder="A barn holds rabbits and chickens: 150 heads, 396 legs. How many chickens?"
          required
        />
        <button class="primary" disabled={action.busy}>
          Ask
        </button>
      </Form>
      <Problem text={action.problem ?? problem} />
      {value?.plans.length === 0 ? (
        <Empty title="No plans">
          Ask a question here, or with <code>hutch ask</code>. The model plans the steps, and Hutch
          runs them.
        </Empty>
      ) : (
        <Table columns={["Prompt", "Status", "Took", "Started"]}>{value?.plans.map(row)}</Table>
      )}
    </Card>
  );
}

export function AgentsPage({ words: [kind, id] }: PageProps): VNode {
  if (id)
    return kind === "plans" ? <PlanView key={id} id={id} /> : <AgentRunView key={id} id={id} />;
  return (
    <>
      <Heading title="Agents and plans" />
      <AgentRuns />
      <Plans />
    </>
  );
}
