import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { messageOf } from "../hooks";
import { IconButton, Problem, Tabs } from "../ui/basics";
import { Editor } from "../ui/editor";
import { type Draft, requestOf } from "./draft";
import { SNIPPETS } from "./snippets";

type Format = keyof typeof SNIPPETS;

function write(format: Format, draft: Draft): { code?: string; problem?: string } {
  try {
    return { code: SNIPPETS[format].write(`${location.origin}/v1/run`, requestOf(draft)) };
  } catch (error) {
    return { problem: messageOf(error) };
  }
}

function Dialog({ draft, closed }: { draft: Draft; closed: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null);
  const [format, setFormat] = useState<Format>("curl");
  const [copied, setCopied] = useState<Format>();
  const { code, problem } = write(format, draft);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  // Browsers give no clipboard to a page that came over plain HTTP from another machine.
  const copier = isSecureContext && code && (
    <button
      class="primary"
      onClick={() => void navigator.clipboard.writeText(code).then(() => setCopied(format))}
    >
      {copied === format ? "Copied" : "Copy"}
    </button>
  );
  return (
    <dialog class="card" aria-label="Copy as" ref={dialog} onClose={closed}>
      <header>
        <h2>Copy as</h2>
        <Tabs names={Object.keys(SNIPPETS) as Format[]} current={format} choose={setFormat} />
        {copier}
        <IconButton icon="remove" label="Close" act={() => dialog.current?.close()} />
      </header>
      <div class="stack">
        <Problem text={problem} />
        {code && <Editor key={format} language={SNIPPETS[format].language} code={code} />}
      </div>
    </dialog>
  );
}

export function CopyAs({ draft }: { draft: Draft }): VNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <button onClick={() => setOpen(true)}>Copy as…</button>
      {isOpen && <Dialog draft={draft} closed={() => setOpen(false)} />}
    </>
  );
}
