import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { call, url } from "../api";
import type { PageProps } from "../app";
import { relativeTime, size } from "../format";
import { useAction, useLoad } from "../hooks";
import type { Sandbox, Status } from "../types";
import { Badge, DangerButton, Empty, Facts, Heading, Problem, Table } from "../ui/basics";
import { usePages } from "../ui/pages";
import { PlaceChoice } from "../ui/place";
import { Files } from "./files";
import { TerminalCard } from "./terminal";

const Meter = ({ usedKb, limitMb }: { usedKb: number; limitMb: number }): VNode => (
  <span class="meter">
    <meter value={usedKb} max={limitMb * 1024} aria-hidden="true" />
    {size(usedKb * 1024)} <span class="muted">of {size(limitMb * 1024 * 1024)}</span>
  </span>
);

function factsOf({
  environment,
  isolation,
  usage,
  limits,
  expires_at,
  on_expiry,
}: Sandbox): Record<string, VNode | string> {
  return {
    Environment: `${environment}, ${isolation}`,
    CPU: `${Math.round(usage.cpu_percent)}%`,
    Memory: <Meter usedKb={usage.memory_kb} limitMb={limits.memory_mb} />,
    Disk: <Meter usedKb={usage.disk_kb} limitMb={limits.disk_mb} />,
    Expiry: expires_at ? `${on_expiry}s ${relativeTime(expires_at)}` : "none",
  };
}

const labelsOf = ({ labels }: Sandbox): string =>
  Object.entries(labels)
    .map((label) => label.join("="))
    .join(" ");

function SandboxList({ status }: { status: Status }): VNode {
  const { value, problem, reload, pager } = usePages<{ sandboxes: Sandbox[]; next: string | null }>(
    "/v1/sandboxes",
  );
  const [place, setPlace] = useState({ environment: "default", isolation: status.isolation });
  const action = useAction(reload);
  async function create(): Promise<void> {
    location.hash = `#/sandboxes/${(await call<Sandbox>("/v1/sandboxes", { body: place })).id}`;
  }
  return (
    <>
      <Heading title="Sandboxes">
        <PlaceChoice
          status={status}
          place={place}
          choose={(change) => setPlace({ ...place, ...change })}
        />
        <button class="primary" disabled={action.busy} onClick={() => action.perform(create)}>
          New sandbox
        </button>
      </Heading>
      <Problem text={action.problem ?? problem} />
      {value && (
        <div class="card">
          {value.sandboxes.length === 0 ? (
            <Empty title="No sandboxes">
              A sandbox keeps its files and processes until it expires. Make one here, or with{" "}
              <code>hutch sandbox create</code>.
            </Empty>
          ) : (
            <Table
              columns={["Sandbox", "State", "Environment", "CPU", "Memory", "Disk", "Expiry", ""]}
            >
              {value.sandboxes.map((sandbox) => (
                <tr key={sandbox.id}>
                  <td>
                    <a class="id" href={`#/sandboxes/${sandbox.id}`}>
                      {sandbox.id}
                    </a>
                    <div class="muted brief">{labelsOf(sandbox)}</div>
                  </td>
                  <td>
                    <Badge word={sandbox.state} />
                  </td>
                  {Object.entries(factsOf(sandbox)).map(([name, fact]) => (
                    <td key={name}>{fact}</td>
                  ))}
                  <td class="last">
                    <DangerButton
                      label="Delete"
                      act={() =>
                        action.perform(() =>
                          call(url`/v1/sandboxes/${sandbox.id}`, { method: "DELETE" }),
                        )
                      }
                    />
                  </td>
                </tr>
              ))}
            </Table>
          )}
          {pager}
        </div>
      )}
    </>
  );
}

const NEXT_CHANGE: Record<string, string> = {
  running: "Pause",
  paused: "Resume",
  stopped: "Resume",
};

function SandboxView({ id }: { id: string }): VNode {
  const path = url`/v1/sandboxes/${id}`;
  const { value: sandbox, problem, reload } = useLoad<Sandbox>(path, 2000);
  const action = useAction(reload);
  const change = sandbox && NEXT_CHANGE[sandbox.state];
  const post = (verb: string, body?: object): void =>
    action.perform(() => call(`${path}/${verb}`, { method: "POST", body }));
  async function remove(): Promise<void> {
    await call(path, { method: "DELETE" });
    location.hash = "#/sandboxes";
  }
  return (
    <>
      <Heading title={id} back={["Sandboxes", "#/sandboxes"]}>
        {sandbox && (
          <>
            <button onClick={() => post("extend", { ttl_s: sandbox.ttl_s })}>Extend</button>
            {change && <button onClick={() => post(change.toLowerCase())}>{change}</button>}
            <DangerButton label="Delete" act={() => action.perform(remove)} />
          </>
        )}
      </Heading>
      <Problem text={action.problem ?? problem} />
      {sandbox && (
        <>
          <Facts facts={{ State: <Badge word={sandbox.state} />, ...factsOf(sandbox) }} />
          {sandbox.interruption && (
            <p class="notice">Its processes were ended: {sandbox.interruption.reason}</p>
          )}
          {sandbox.state === "running" || sandbox.state === "paused" ? (
            <div class="workbench">
              <TerminalCard path={path} />
              <Files path={path} />
            </div>
          ) : (
            <div class="card">
              <Empty title={`This sandbox is ${sandbox.state}`}>
                Its files are kept. Once it runs, you can open a terminal and browse them.
              </Empty>
            </div>
          )}
        </>
      )}
    </>
  );
}

export const SandboxesPage = ({ status, words: [id] }: PageProps): VNode =>
  id ? <SandboxView key={id} id={id} /> : <SandboxList status={status} />;
