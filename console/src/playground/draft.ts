// What the user has written, and the request that it stands for.
import { asText, isObject, tryJson, typeOf } from "../json";
import type { Language } from "../types";
import { EXAMPLES } from "./examples";

export const LANGUAGES: Language[] = ["python", "javascript", "bash"];
export const INPUT_TYPES = ["string", "number", "boolean", "object", "array"];
export const OUTPUT_TYPES = ["string", "number", "boolean", "object"]
  .flatMap((type) => [type, `array<${type}>`])
  .sort((a, b) => a.length - b.length);

export interface Variable {
  name: string;
  type: string;
  /** Of an input: a string as it is, and anything else as JSON. */
  text?: string;
}

export interface Program {
  code: string;
  /** Otherwise it is a script, and gets its inputs as environment variables. */
  callsMain: boolean;
  inputs: Variable[];
  outputs: Variable[];
}

export interface Draft {
  language: Language;
  environment: string;
  isolation?: string;
  programs: Record<Language, Program>;
}

const DRAFT_ITEM = "hutch.draft.1";

export function loadDraft(): Draft {
  const stored = tryJson(localStorage.getItem(DRAFT_ITEM) ?? "");
  return {
    language: "python",
    environment: "default",
    programs: EXAMPLES,
    ...(isObject(stored) && stored),
  };
}

/** Tells of each draft that another tab saves. Returns what stops that. */
export function followDraft(saved: (draft: Draft) => void): () => void {
  const hear = ({ key }: StorageEvent): void => void (key === DRAFT_ITEM && saved(loadDraft()));
  addEventListener("storage", hear);
  return () => removeEventListener("storage", hear);
}

/** False if the browser has no room for it. */
export function saveDraft(draft: Draft): boolean {
  try {
    localStorage.setItem(DRAFT_ITEM, JSON.stringify(draft));
    return true;
  } catch {
    return false;
  }
}

const SAMPLES: Record<string, string> = {
  number: "3.5",
  boolean: "true",
  object: '{"a": 1}',
  array: "[1, 2]",
};

function valueOf({ name, type, text = "" }: Variable): unknown {
  const value = type === "string" ? text : tryJson(text);
  if (typeOf(value) !== type)
    throw new Error(`The input ${name} is not a JSON ${type}. Write it like ${SAMPLES[type]}`);
  return value;
}

function byName<Value>(
  variables: Variable[],
  what: string,
  read: (variable: Variable) => Value,
): Record<string, Value> {
  const named = variables
    .map((variable) => ({ ...variable, name: variable.name.trim() }))
    .filter(({ name }) => name);
  const twice = named.find(
    ({ name }, index) => named.findIndex((other) => other.name === name) < index,
  );
  if (twice) throw new Error(`Two ${what} are called ${twice.name}. Rename one.`);
  return Object.fromEntries(named.map((variable) => [variable.name, read(variable)]));
}

export interface RunRequest {
  language: Language;
  code: string;
  arguments?: Record<string, unknown>;
  outputs?: Record<string, string>;
  env?: Record<string, string>;
  environment?: string;
  isolation?: string;
}

/** Throws an error for the user to read. */
export function requestOf({ language, environment, isolation, programs }: Draft): RunRequest {
  const { code, callsMain, inputs, outputs } = programs[language];
  const unlessEmpty = <Fields extends object>(fields: Fields): Fields | undefined =>
    Object.keys(fields).length > 0 ? fields : undefined;
  const fields = callsMain
    ? {
        arguments: byName(inputs, "inputs", valueOf),
        outputs: unlessEmpty(byName(outputs, "outputs", ({ type }) => type)),
      }
    : { env: unlessEmpty(byName(inputs, "inputs", (input) => asText(valueOf(input)))) };
  return {
    language,
    code,
    ...fields,
    environment: environment === "default" ? undefined : environment,
    isolation,
  };
}
