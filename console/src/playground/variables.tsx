import type { VNode } from "preact";

import { Card, IconButton, Select } from "../ui/basics";
import { INPUT_TYPES, OUTPUT_TYPES, type Variable } from "./draft";

interface VariablesProps {
  kind: "Input" | "Output";
  hint: string;
  variables: Variable[];
  change: (variables: Variable[]) => void;
}

export function Variables({ kind, hint, variables, change }: VariablesProps): VNode {
  const add = (): void => change([...variables, { name: "", type: "string" }]);
  function row(variable: Variable, index: number): VNode {
    const label = `${kind} ${index + 1}`;
    const set = (fields: Partial<Variable>): void =>
      change(variables.with(index, { ...variable, ...fields }));
    return (
      <div key={index} class="variable">
        <input
          aria-label={`${label} name`}
          placeholder="name"
          value={variable.name}
          onInput={(event) => set({ name: event.currentTarget.value })}
        />
        <Select
          bare
          label={`${label} type`}
          value={variable.type}
          choices={kind === "Input" ? INPUT_TYPES : OUTPUT_TYPES}
          choose={(type) => set({ type })}
        />
        {kind === "Input" && (
          <textarea
            aria-label={`${label} value`}
            placeholder="value"
            rows={1}
            value={variable.text ?? ""}
            onInput={(event) => set({ text: event.currentTarget.value })}
          />
        )}
        <IconButton
          icon="remove"
          label={`Remove ${label.toLowerCase()}`}
          act={() => change(variables.toSpliced(index, 1))}
        />
      </div>
    );
  }
  return (
    <Card
      title={`${kind}s`}
      tools={<IconButton icon="add" label={`Add an ${kind.toLowerCase()}`} act={add} />}
    >
      <div class="stack tight">
        {variables.map(row)}
        <p class="muted">{hint}</p>
      </div>
    </Card>
  );
}
