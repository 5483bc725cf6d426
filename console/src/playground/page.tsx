import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { stream } from "../api";
import type { PageProps } from "../app";
import { useAction } from "../hooks";
import type { RunResult } from "../types";
import { Card, DangerButton, Heading, Problem, Select, Tabs } from "../ui/basics";
import { Editor } from "../ui/editor";
import { type Piece, withPiece } from "../ui/output";
import { PlaceChoice } from "../ui/place";
import { CopyAs } from "./copy-as";
import {
  type Draft,
  followDraft,
  LANGUAGES,
  loadDraft,
  type Program,
  requestOf,
  saveDraft,
} from "./draft";
import { EXAMPLES } from "./examples";
import { faultOf, type Outcome, OutcomeCard } from "./outcome";
import { Variables } from "./variables";

async function runDraft(
  draft: Draft,
  signal: AbortSignal,
  show: (outcome?: Outcome) => void,
): Promise<void> {
  show(undefined);
  const request = requestOf(draft);
  let pieces: Piece[] = [];
  const print =
    (name: string) =>
    ({ text }: Piece): void => {
      pieces = withPiece(pieces, { text, stream: name });
      show({ request, pieces });
    };
  show({ request, pieces });
  const start = performance.now();
  const result = await stream<RunResult>(
    "/v1/run",
    { body: request, signal },
    { stdout: print("stdout"), stderr: print("stderr") },
  );
  show({
    request,
    pieces,
    result,
    roundTripMs: performance.now() - start,
    fault: faultOf(request.language, result),
  });
}

export function PlaygroundPage({ status }: PageProps): VNode {
  const [draft, setDraft] = useState(loadDraft);
  const [isKept, setKept] = useState(true);
  const [resets, setResets] = useState(0);
  const [outcome, setOutcome] = useState<Outcome>();
  const action = useAction();
  const running = useRef(new AbortController());
  const isChangedHere = useRef(false);
  const { language } = draft;
  const program = draft.programs[language];

  function revise(fieldsFor: (old: Draft) => Partial<Draft>): void {
    isChangedHere.current = true;
    setDraft((old) => ({ ...old, ...fieldsFor(old) }));
  }
  // Otherwise this tab's next change would save its older programs over the other tab's.
  function adopt({ programs }: Draft): void {
    isChangedHere.current = false;
    setDraft((old) => ({ ...old, programs }));
    setResets((old) => old + 1);
  }
  const change = (fields: Partial<Draft>): void => revise(() => fields);
  const edit = (fields: Partial<Program>): void =>
    revise((old) => ({
      programs: { ...old.programs, [language]: { ...old.programs[language], ...fields } },
    }));
  function run(): void {
    if (action.busy) return;
    running.current = new AbortController();
    action.perform(() => runDraft(draft, running.current.signal, setOutcome));
  }
  function reset(): void {
    edit(EXAMPLES[language]);
    setResets(resets + 1);
  }

  useLayoutEffect(() => setKept(!isChangedHere.current || saveDraft(draft)), [draft]);
  useLayoutEffect(() => followDraft(adopt), []);
  useEffect(() => () => running.current.abort(), []);
  useLayoutEffect(() => {
    function onKey(event: KeyboardEvent): void {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      run();
    }
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  });

  // A large result is dear to lay out, and typing does not change it.
  const outcomeCard = useMemo(
    () => <OutcomeCard outcome={outcome} busy={action.busy} problem={action.problem} />,
    [outcome, action.busy, action.problem],
  );
  const style = language !== "bash" && (
    <Tabs
      names={["Function", "Script"]}
      current={program.callsMain ? "Function" : "Script"}
      choose={(name) => edit({ callsMain: name === "Function" })}
    />
  );
  return (
    <>
      <Heading title="Playground">
        <Select
          label="Language"
          value={language}
          choices={LANGUAGES}
          choose={(chosen) => change({ language: chosen })}
        />
        <PlaceChoice
          status={status}
          place={{ ...draft, isolation: draft.isolation ?? status.isolation }}
          choose={change}
        />
        <CopyAs draft={draft} />
        <button class="primary" onClick={action.busy ? () => running.current.abort() : run}>
          {action.busy ? "Stop" : "Run"} {!action.busy && <kbd aria-hidden="true">Ctrl ↵</kbd>}
        </button>
      </Heading>
      <Problem
        text={isKept ? undefined : "This draft is too large to keep, so leaving the page loses it."}
      />
      <div class="playground">
        <div class="stack">
          <Card
            title="Code"
            tools={[style, <DangerButton key="reset" label="Reset" act={reset} />]}
          >
            <Editor
              key={`${language} ${resets}`}
              language={language}
              code={program.code}
              changed={(code) => edit({ code })}
              fault={outcome?.request.language === language ? outcome.fault : undefined}
            />
            <p class="muted footnote">
              <kbd>Esc</kbd> then <kbd>Tab</kbd> leaves the editor.
            </p>
          </Card>
          <div class="side-by-side">
            <Variables
              kind="Input"
              hint={
                program.callsMain
                  ? "main gets these by name."
                  : "A script gets these as environment variables."
              }
              variables={program.inputs}
              change={(inputs) => edit({ inputs })}
            />
            {program.callsMain && (
              <Variables
                kind="Output"
                hint="Picked from what main returns."
                variables={program.outputs}
                change={(outputs) => edit({ outputs })}
              />
            )}
          </div>
        </div>
        {outcomeCard}
      </div>
    </>
  );
}
