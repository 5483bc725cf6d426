/** What a plan may call. */

import type { GuestOptions } from "./options.js";
import { invalid, toFields } from "./wire.js";

type Converter = (options: { target: "draft-2020-12" }) => object;

/** The Standard Schema interface, which Zod and ArkType implement. */
interface StandardSchema<T> {
  readonly "~standard": {
    readonly types?: { readonly output: T };
    readonly validate: (value: unknown) => unknown;
    readonly jsonSchema?: { readonly input: Converter; readonly output: Converter };
  };
}

/** A JSON Schema, or a Standard Schema that can write one, such as Zod's from version 4.2. */
export type Schema<T = unknown> = StandardSchema<T> | Record<string, unknown>;

export interface Feature {
  readonly fields: Record<string, unknown>;
  readonly invoke?: (args: unknown) => Promise<unknown>;
}

export interface Signature<A, R> {
  name: string;
  description: string;
  args?: Schema<A>;
  returnType?: Schema<R>;
}

function standardOf(schema?: Schema): StandardSchema<unknown>["~standard"] | undefined {
  return (schema as Partial<StandardSchema<unknown>> | undefined)?.["~standard"];
}

function jsonSchema(schema: Schema | undefined, side: "input" | "output"): object | undefined {
  const standard = standardOf(schema);
  if (!standard) return schema;
  if (standard.jsonSchema) return standard.jsonSchema[side]({ target: "draft-2020-12" });
  throw invalid("this schema library cannot write JSON Schema; upgrade it, or give a JSON Schema");
}

/** Applies the library's defaults, refinements and transforms, which the server cannot. */
async function parse(schema: Schema | undefined, value: unknown): Promise<unknown> {
  type Verdict = { value?: unknown; issues?: { message: string }[] };
  const verdict = ((await standardOf(schema)?.validate(value)) ?? { value }) as Verdict;
  if (verdict.issues) throw new TypeError(verdict.issues.map((issue) => issue.message).join("; "));
  return verdict.value;
}

function describe(type: string, signature: Signature<unknown, unknown>) {
  const { name, description, args, returnType } = signature;
  const schemas = { args: jsonSchema(args, "input"), returnType: jsonSchema(returnType, "output") };
  return toFields({ type, name, description, ...schemas });
}

/** Runs the model's Python, each step in a fresh sandbox. The network is off unless given. */
export function codeInterpreter(
  options: GuestOptions & { name?: string; description?: string } = {},
): Feature {
  return { fields: toFields({ ...options, type: "code_interpreter" }) };
}

/** A function that the model plays. Its reply is checked against `returnType`. */
export function synthesizedFunction(signature: Signature<unknown, unknown>): Feature {
  return { fields: describe("synthesized", signature) };
}

/** A function of yours. */
export function invokeFunction<A = Record<string, unknown>, R = unknown>(
  definition: Signature<A, R> & { resolve: (args: A) => R | Promise<R> },
): Feature {
  return {
    fields: describe("invoke", definition),
    invoke: async (args) => definition.resolve((await parse(definition.args, args)) as A),
  };
}
