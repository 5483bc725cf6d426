import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import { call } from "../api";
import type { PageProps } from "../app";
import { duration, size } from "../format";
import { useAction, useLoad } from "../hooks";
import type { Finding, Key, Second, Status } from "../types";
import { Badge, Card, Empty, Facts, Heading, Problem, Table } from "../ui/basics";
import { Chart } from "./chart";

function Activity(): VNode {
  const seconds = useLoad<{ seconds: Second[] }>("/v1/activity", 1000).value?.seconds ?? [];
  const series = (
    name: string,
    field: keyof Second,
  ): { name: string; values: (number | null)[] } => ({
    name,
    values: seconds.map((second) => second[field]),
  });
  return (
    <div class="side-by-side">
      <Card title="Rate">
        <Chart series={[series("Runs a second", "runs")]} format={String} />
      </Card>
      <Card title="Latency">
        <Chart series={[series("p50", "p50_ms"), series("p99", "p99_ms")]} format={duration} />
      </Card>
    </div>
  );
}

const Pools = ({ pools }: Pick<Status, "pools">): VNode => (
  <Card title="Pools">
    {pools.length === 0 ? (
      <Empty title="No sandboxes are kept ready">Each is built when a run asks for it.</Empty>
    ) : (
      <Table columns={["Template", "Environment", "Memory", "Ready", "Used"]}>
        {pools.map((pool, index) => (
          <tr key={index}>
            <td>{pool.template ?? "empty"}</td>
            <td>
              {pool.environment}, {pool.isolation}
            </td>
            <td>{size(pool.memory_mb * 1024 * 1024)}</td>
            <td>
              {pool.ready}{" "}
              {pool.preparing > 0 && <span class="muted">and {pool.preparing} coming</span>}
            </td>
            <td>{pool.uses}</td>
          </tr>
        ))}
      </Table>
    )}
  </Card>
);

function Doctor(): VNode {
  const [findings, setFindings] = useState<Finding[]>([]);
  const action = useAction();
  const examine = (): void =>
    action.perform(async () =>
      setFindings((await call<{ findings: Finding[] }>("/v1/doctor", { method: "POST" })).findings),
    );
  useEffect(examine, []);
  const tools = (
    <button disabled={action.busy} onClick={examine}>
      {action.busy ? "Trying each layer…" : "Try again"}
    </button>
  );
  return (
    <Card title="Doctor" tools={tools}>
      <Problem text={action.problem} />
      <Table columns={["", "Layer", "Finding"]}>
        {findings.map(({ verdict, subject, finding, fix }, index) => (
          <tr key={index}>
            <td>
              <Badge word={verdict} />
            </td>
            <td>{subject}</td>
            <td class="prose">
              {finding}
              {fix && <div class="muted">{fix}</div>}
            </td>
          </tr>
        ))}
      </Table>
    </Card>
  );
}

const Quotas = ({ quotas, usage }: Pick<Key, "quotas" | "usage">): VNode => (
  <Card title="Quotas">
    <Table columns={["Name", "In use", "Quota"]}>
      {Object.entries(usage).map(([name, used]) => (
        <tr key={name}>
          <td>{name}</td>
          <td>{used}</td>
          <td>{quotas[name] ?? <span class="muted">none</span>}</td>
        </tr>
      ))}
    </Table>
  </Card>
);

export const StatusPage = ({ status, ownKey }: PageProps): VNode => (
  <>
    <Heading title="Status" />
    <Facts
      facts={{
        Server: <Badge word={status.healthy ? "healthy" : "unavailable"} />,
        Running: `${status.running} of ${status.concurrency}`,
        Queued: `${status.queued} of ${status.queue_size}`,
        Isolation: status.isolation,
        Limits: status.enforcement ?? "unknown",
        Network: [status.network].flat().join(", "),
        Key: ownKey.name,
        Version: status.version,
      }}
    />
    <Activity />
    {ownKey.admin ? (
      <div class="side-by-side">
        <Doctor />
        <Pools pools={status.pools} />
      </div>
    ) : (
      <Quotas quotas={ownKey.quotas} usage={ownKey.usage} />
    )}
  </>
);
