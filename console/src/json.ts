// JSON whose big integers keep every digit, in browsers that can do that.

const exact = JSON as typeof JSON & {
  rawJSON?: (text: string) => unknown;
  isRawJSON?: (value: unknown) => boolean;
};

export function parseJson(text: string): unknown {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_name, value: unknown, context?: { source?: string }) => {
    const source = context?.source ?? "";
    const isRounded = /^-?\d+$/.test(source) && !Number.isSafeInteger(value);
    return (isRounded && exact.rawJSON?.(source)) || value;
  });
}

/** Undefined if the text is not JSON. */
export function tryJson(text: string): unknown {
  try {
    return parseJson(text);
  } catch {
    return undefined;
  }
}

export function typeOf(value: unknown): string {
  if (value === null) return "null";
  if (exact.isRawJSON?.(value)) return "number";
  return Array.isArray(value) ? "array" : typeof value;
}

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeOf(value) === "object";

export const asText = (value: unknown, indent = 0): string =>
  typeof value === "string" ? value : (JSON.stringify(value, null, indent) ?? "");
