// A request as a program that needs nothing installed. The key comes from the environment.
import { isObject } from "../json";
import type { RunRequest } from "./draft";

interface Notation {
  indent: string;
  constants: Record<string, string>;
  lines: (text: string) => string;
}

/** As in a JSON string, but newlines and quotation marks stay as they are. */
const escaped = (text: string): string =>
  text.replace(/[^\n"]+/g, (run) => JSON.stringify(run).slice(1, -1));

const PYTHON: Notation = {
  indent: "    ",
  constants: { true: "True", false: "False", null: "None" },
  lines: (text) => `"""\\\n${escaped(text).replace(/"(?="|$)/g, '\\"')}"""`,
};

const TYPESCRIPT: Notation = {
  indent: "  ",
  constants: {},
  lines: (text) => `\`\\\n${escaped(text).replace(/`|\$\{/g, "\\$&")}\``,
};

function literal(value: unknown, notation: Notation, depth = 0): string {
  if (Array.isArray(value))
    return `[${value.map((item) => literal(item, notation, depth)).join(", ")}]`;
  if (typeof value === "string" && value.includes("\n")) return notation.lines(value);
  if (!isObject(value)) return notation.constants[JSON.stringify(value)] ?? JSON.stringify(value);
  const members = Object.entries(value)
    .filter(([, member]) => member !== undefined)
    .map(([name, member]) => `${JSON.stringify(name)}: ${literal(member, notation, depth + 1)}`);
  return depth > 0
    ? `{${members.join(", ")}}`
    : `{\n${members.map((member) => `${notation.indent}${member},\n`).join("")}}`;
}

const curl = (address: string, request: RunRequest): string => `curl -s '${address}' \\
  -H "Authorization: Bearer $HUTCH_API_KEY" \\
  -H 'Content-Type: application/json' \\
  --data-binary @- <<'JSON'
${JSON.stringify(request, null, 2)}
JSON
`;

const python = (address: string, request: RunRequest): string => `import json
import os
from urllib.request import Request, urlopen

body = ${literal(request, PYTHON)}
key = os.environ.get("HUTCH_API_KEY", "")
headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
request = Request("${address}", json.dumps(body).encode(), headers)
with urlopen(request) as response:
    reply = json.load(response)
print(reply["error"] or reply["${request.arguments ? "result" : "stdout"}"])
`;

function typescript(address: string, request: RunRequest): string {
  const json = JSON.stringify(request);
  const hasBigInteger = /\d{16}/.test(JSON.stringify(request.arguments ?? {}));
  return `const body = ${hasBigInteger ? JSON.stringify(json) : `JSON.stringify(${literal(request, TYPESCRIPT)})`};
const response = await fetch("${address}", {
  method: "POST",
  headers: {
    Authorization: \`Bearer \${process.env.HUTCH_API_KEY}\`,
    "Content-Type": "application/json",
  },
  body,
});
const reply = await response.json();
console.log(reply.error ?? reply.${request.arguments ? "result" : "stdout"});
`;
}

export const SNIPPETS = {
  curl: { language: "bash", write: curl },
  Python: { language: "python", write: python },
  TypeScript: { language: "javascript", write: typescript },
} as const;
