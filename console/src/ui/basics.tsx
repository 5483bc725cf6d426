import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";

import { Icon, type IconName } from "./icons";

interface Parent {
  children?: ComponentChildren;
}

const TONES = new Map([
  ...["ok", "healthy", "success"].map((word) => [word, "good"] as const),
  ...["running", "queued", "starting", "stopping"].map((word) => [word, "busy"] as const),
  ...["warning", "paused", "cancelled", "interrupted"].map((word) => [word, "weak"] as const),
  ...["pending", "skipped", "stopped", "absent"].map((word) => [word, "idle"] as const),
]);

export const Badge = ({ word }: { word: string }): VNode => (
  <span class={`badge ${TONES.get(word) ?? "bad"}`}>{word.replaceAll("_", " ")}</span>
);

export const Problem = ({ text }: { text?: string | null }): VNode => (
  <>
    {text && (
      <p class="problem" role="alert">
        {text}
      </p>
    )}
  </>
);

export const Empty = ({ title, children }: Parent & { title: string }): VNode => (
  <div class="empty">
    <strong>{title}</strong>
    <p>{children}</p>
  </div>
);

export const Heading = ({
  title,
  back,
  children,
}: Parent & { title: string; back?: [string, string] }): VNode => (
  <header class="heading">
    <h1>
      {back && <a href={back[1]}>{back[0]}</a>}
      {title}
    </h1>
    {children}
  </header>
);

export const Card = ({
  title,
  tools,
  children,
}: Parent & { title: string; tools?: ComponentChildren }): VNode => (
  <section class="card" aria-label={title}>
    <header>
      <h2>{title}</h2>
      {tools}
    </header>
    {children}
  </section>
);

export const Facts = ({ facts }: { facts: Record<string, ComponentChildren> }): VNode => (
  <dl class="facts">
    {Object.entries(facts).map(([name, value]) => (
      <div key={name}>
        <dt>{name}</dt>
        <dd>{value}</dd>
      </div>
    ))}
  </dl>
);

export const Table = ({ columns, children }: Parent & { columns: string[] }): VNode => (
  <div class="scroller" tabIndex={0}>
    <table>
      <thead>
        <tr>
          {columns.map((name, index) => (
            <th key={index}>{name}</th>
          ))}
        </tr>
      </thead>
      <tbody>{children}</tbody>
    </table>
  </div>
);

interface SelectProps<Choice> {
  label: string;
  value: Choice;
  choices: readonly Choice[];
  choose: (choice: Choice) => void;
  /** The label is for screen readers alone. */
  bare?: boolean;
}

/** A value that is no longer among the choices stays, so that the server can say what is wrong. */
export function Select<Choice extends string>({
  label,
  value,
  choices,
  choose,
  bare,
}: SelectProps<Choice>): VNode {
  return (
    <label class="select">
      {!bare && <span>{label}</span>}
      <select
        aria-label={label}
        value={value}
        onChange={(event) => choose(event.currentTarget.value as Choice)}
      >
        {[...new Set([...choices, value])].map((choice) => (
          <option key={choice}>{choice}</option>
        ))}
      </select>
    </label>
  );
}

export function Tabs<Name extends string>(props: {
  names: readonly Name[];
  current: Name;
  choose: (name: Name) => void;
}): VNode {
  return (
    <div class="tabs">
      {props.names.map((name) => (
        <button key={name} aria-pressed={name === props.current} onClick={() => props.choose(name)}>
          {name}
        </button>
      ))}
    </div>
  );
}

export const IconButton = ({
  icon,
  label,
  act,
}: {
  icon: IconName;
  label: string;
  act: () => void;
}): VNode => (
  <button type="button" class="quiet" aria-label={label} title={label} onClick={act}>
    <Icon name={icon} />
  </button>
);

/** Takes a second press, for what cannot be undone. */
export function DangerButton({ label, act }: { label: string; act: () => void }): VNode {
  const [armed, arm] = useState(false);
  function press(): void {
    arm(!armed);
    if (armed) act();
  }
  return (
    <button
      type="button"
      class={armed ? "danger armed" : "danger"}
      onClick={press}
      onBlur={() => arm(false)}
    >
      {armed ? `Really ${label.toLowerCase()}?` : label}
    </button>
  );
}

export function Form(
  props: Parent & { class: string; submit: (field: (name: string) => string) => void },
): VNode {
  return (
    <form
      class={props.class}
      onSubmit={(event) => {
        event.preventDefault();
        const fields = new FormData(event.currentTarget);
        props.submit((name) => (fields.get(name) as string).trim());
      }}
    >
      {props.children}
    </form>
  );
}

/** Its content is built only once it is open, since there may be thousands of these. */
export function Fold(props: {
  summary: ComponentChildren;
  open?: boolean;
  children: () => ComponentChildren;
}): VNode {
  const [chosen, choose] = useState<boolean>();
  const open = chosen ?? props.open ?? false;
  return (
    <details
      class="fold"
      open={open}
      onToggle={({ currentTarget }) => currentTarget.open !== open && choose(!open)}
    >
      <summary>{props.summary}</summary>
      {open && <div class="stack">{props.children()}</div>}
    </details>
  );
}
