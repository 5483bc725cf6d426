import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import { type CallOptions, stream, url } from "./api";
import type { PageProps } from "./app";
import { count } from "./format";
import { useAction, useLoad } from "./hooks";
import type { Environment, Packages } from "./types";
import {
  Badge,
  Card,
  DangerButton,
  Empty,
  Facts,
  Form,
  Heading,
  IconButton,
  Problem,
  Table,
} from "./ui/basics";
import { Log, type Piece, withPiece } from "./ui/output";

type Change = (title: string, path: string, options: CallOptions) => void;

const normal = (name: string): string => name.toLowerCase().replace(/[-_.]+/g, "-");
const nameIn = (spec: string): string => normal(/^@?[\w./-]+/.exec(spec)?.[0] ?? spec);

interface PackagesProps {
  environment: Environment;
  installer: "pip" | "npm";
  busy: boolean;
  mayChange: boolean;
  change: Change;
}

function PackageCard({ environment, installer, busy, mayChange, change }: PackagesProps): VNode {
  const { requested, installed }: Packages = environment[installer];
  const isRequested = (name: string): boolean =>
    requested.some((spec) => nameIn(spec) === normal(name));
  const names = Object.keys(installed).sort(
    (a, b) => Number(isRequested(b)) - Number(isRequested(a)) || a.localeCompare(b),
  );
  const post = (verb: string, title: string, spec: string): void =>
    change(`${title} ${spec}`, url`/v1/environments/${environment.name}/${verb}`, {
      body: { [installer]: [spec] },
    });
  return (
    <Card
      title={`${installer} packages`}
      tools={<span class="muted">{count(names.length, "package")}</span>}
    >
      {mayChange && (
        <Form class="inline" submit={(field) => post("add", "Adding", field("spec"))}>
          <input
            name="spec"
            aria-label={`${installer} package`}
            placeholder={installer === "pip" ? "openpyxl, or scipy>=1.11" : "lodash, or dayjs@1"}
            required
          />
          <button disabled={busy}>Add</button>
        </Form>
      )}
      {names.length === 0 ? (
        <Empty title="None added">
          Guests also have what comes with {environment.image ? "the image" : "the interpreter"}.
        </Empty>
      ) : (
        <Table columns={["Package", "Version", ""]}>
          {names.map((name) => (
            <tr key={name}>
              <td>{name}</td>
              <td>{installed[name]}</td>
              <td class="last muted">
                {isRequested(name)
                  ? mayChange &&
                    !busy && (
                      <IconButton
                        icon="remove"
                        label={`Remove ${name}`}
                        act={() => post("remove", "Removing", name)}
                      />
                    )
                  : "dependency"}
              </td>
            </tr>
          ))}
        </Table>
      )}
    </Card>
  );
}

export function EnvironmentsPage({ ownKey, words: [name = "default"] }: PageProps): VNode {
  const { value, problem, reload } = useLoad<{ environments: Environment[] }>(
    "/v1/environments",
    5000,
  );
  const action = useAction(reload);
  const [job, setJob] = useState<{ title: string; pieces: Piece[]; done?: boolean }>();
  const running = useRef(new AbortController());
  useEffect(() => () => running.current.abort(), []);
  const environment =
    value?.environments.find((known) => known.name === name) ?? value?.environments[0];

  const change: Change = (title, path, options) =>
    action.perform(async () => {
      let pieces: Piece[] = [];
      running.current = new AbortController();
      setJob({ title, pieces });
      const progress = ({ text }: Piece): void =>
        setJob({ title, pieces: (pieces = withPiece(pieces, { text })) });
      const result = await stream<{ name?: string }>(
        path,
        { ...options, signal: running.current.signal },
        { progress },
      );
      setJob({ title, pieces, done: true });
      location.hash = `#/environments/${result.name ?? "default"}`;
    });
  const create = (field: (name: string) => string): void =>
    change(`Making ${field("name")}`, "/v1/environments", {
      body: { name: field("name"), image: field("image") || null },
    });

  return (
    <>
      <Heading title="Environments">
        {ownKey.admin ? (
          <Form class="inline" submit={create}>
            <input name="name" aria-label="New environment's name" placeholder="Name" required />
            <input name="image" aria-label="Its image" placeholder="Image (optional)" />
            <button class="primary" disabled={action.busy}>
              New environment
            </button>
          </Form>
        ) : (
          <span class="muted">Changing them takes an admin key.</span>
        )}
      </Heading>
      <Problem text={problem} />
      <div class="tabs">
        {value?.environments.map((known) => (
          <a
            key={known.name}
            href={`#/environments/${known.name}`}
            aria-current={known === environment}
          >
            {known.name}
          </a>
        ))}
      </div>
      {job && (
        <Card
          title={job.title}
          tools={[
            <span key="state" role="status">
              <Badge
                word={
                  action.busy ? "running" : job.done ? "ok" : action.problem ? "error" : "cancelled"
                }
              />
            </span>,
            <button
              key="end"
              onClick={() => (action.busy ? running.current.abort() : setJob(undefined))}
            >
              {action.busy ? "Cancel" : "Close"}
            </button>,
          ]}
        >
          <div class="stack">
            {action.busy && <progress aria-label={job.title} />}
            <Problem text={action.problem} />
            {job.pieces.length > 0 && <Log pieces={job.pieces} label="Progress" />}
          </div>
        </Card>
      )}
      {environment && (
        <>
          <div class="heading">
            <Facts
              facts={{
                System: environment.image?.source ?? "the host's",
                Python: environment.interpreters.python ?? "none",
                Node: environment.interpreters.javascript ?? "none",
              }}
            />
            {ownKey.admin && environment.name !== "default" && !action.busy && (
              <DangerButton
                key={environment.name}
                label="Delete"
                act={() =>
                  change(
                    `Deleting ${environment.name}`,
                    url`/v1/environments/${environment.name}`,
                    { method: "DELETE" },
                  )
                }
              />
            )}
          </div>
          <div class="side-by-side">
            <PackageCard
              environment={environment}
              installer="pip"
              busy={action.busy}
              mayChange={ownKey.admin}
              change={change}
            />
            <PackageCard
              environment={environment}
              installer="npm"
              busy={action.busy}
              mayChange={ownKey.admin}
              change={change}
            />
          </div>
        </>
      )}
    </>
  );
}
