import { autocompletion, closeBrackets, closeBracketsKeymap } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { javascript } from "@codemirror/lang-javascript";
import { python } from "@codemirror/lang-python";
import {
  bracketMatching,
  indentOnInput,
  indentUnit,
  StreamLanguage,
  syntaxHighlighting,
} from "@codemirror/language";
import { shell } from "@codemirror/legacy-modes/mode/shell";
import { EditorState, type Extension, StateEffect, StateField } from "@codemirror/state";
import {
  Decoration,
  type DecorationSet,
  EditorView,
  highlightActiveLineGutter,
  keymap,
  lineNumbers,
} from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";

import type { Language } from "../types";

const GRAMMARS: Record<Language, () => Extension> = {
  python: () => [python(), indentUnit.of("    ")],
  javascript: () => javascript(),
  bash: () => StreamLanguage.define(shell),
};

export interface Fault {
  line: number;
  message: string;
}

const setFault = StateEffect.define<Fault | undefined>();

const faultField = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  update(marks, transaction) {
    const effect = transaction.effects.find((candidate) => candidate.is(setFault));
    if (!effect) return transaction.docChanged ? Decoration.none : marks;
    const fault = effect.value as Fault | undefined;
    if (!fault || fault.line > transaction.newDoc.lines) return Decoration.none;
    const mark = Decoration.line({
      class: "fault",
      attributes: { "data-fault": fault.message.slice(0, 200) },
    });
    return Decoration.set(mark.range(transaction.newDoc.line(fault.line).from));
  },
  provide: (field) => EditorView.decorations.from(field),
});

const editing = (changed: (code: string) => void): Extension => [
  history(),
  indentOnInput(),
  bracketMatching(),
  closeBrackets(),
  autocompletion(),
  highlightActiveLineGutter(),
  // Ctrl+Enter is the page's.
  keymap.of([
    { key: "Mod-Enter", run: () => true },
    ...closeBracketsKeymap,
    ...defaultKeymap,
    ...historyKeymap,
    indentWithTab,
  ]),
  EditorView.updateListener.of(
    (update) => update.docChanged && changed(update.state.doc.toString()),
  ),
];

interface EditorProps {
  language: Language;
  /** Read once. Give the editor a new key to replace it. */
  code: string;
  /** Without it, the code is only shown. */
  changed?: (code: string) => void;
  fault?: Fault;
}

export function Editor(props: EditorProps): VNode {
  const parent = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const latest = useRef(props);
  latest.current = props;
  useLayoutEffect(() => {
    const made = new EditorView({
      parent: parent.current ?? undefined,
      doc: props.code,
      extensions: [
        GRAMMARS[props.language](),
        lineNumbers(),
        syntaxHighlighting(classHighlighter),
        faultField,
        EditorView.contentAttributes.of({ "aria-label": "Code" }),
        props.changed
          ? editing((code) => latest.current.changed?.(code))
          : [EditorState.readOnly.of(true), EditorView.lineWrapping],
      ],
    });
    view.current = made;
    return () => made.destroy();
  }, [props.language]);
  useEffect(() => {
    const { fault } = props;
    const text = view.current?.state.doc;
    const shown =
      text && fault && fault.line <= text.lines
        ? [EditorView.scrollIntoView(text.line(fault.line).from)]
        : [];
    view.current?.dispatch({ effects: [setFault.of(fault), ...shown] });
  }, [props.fault]);
  return <div class={props.changed ? "editor" : "editor shown"} ref={parent} />;
}
