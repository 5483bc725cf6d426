// A guest wrote the requests and a model the replies, so nothing about their shape is taken on trust.
import type { VNode } from "preact";

import { count, duration } from "../format";
import { asText, isObject } from "../json";
import { Badge, Empty, Fold } from "../ui/basics";
import { abridged, Text } from "../ui/output";

export interface ModelCall {
  title: string;
  /** Those that the call before it did not have. */
  messages: unknown[];
  earlier: number;
  reply: unknown;
  error: string | null;
  ms: number;
}

const field = (value: unknown, name: string): unknown =>
  isObject(value) ? value[name] : undefined;
const list = (value: unknown): unknown[] =>
  value === undefined || value === null ? [] : [value].flat();

function textOf(message: unknown): string {
  const parts = list(field(message, "content")).map((part) =>
    asText(field(part, "text") ?? part, 2),
  );
  const tools = list(field(message, "tool_calls")).map((made) => {
    const called = field(made, "function");
    return `→ ${asText(field(called, "name"))} ${asText(field(called, "arguments"))}`;
  });
  return [...parts, ...tools].filter(Boolean).join("\n") || asText(message, 2);
}

/** Reads a recording's lines in turn. An agent sends its whole conversation each time. */
export function recordingReader(): (record: unknown) => ModelCall {
  let before: string[] = [];
  return (record) => {
    const request = field(record, "request");
    const response = field(record, "response");
    const messages = list(field(request, "messages") ?? field(request, "input"));
    const texts = messages.map((message) => asText(message));
    const firstNew = texts.findIndex((text, index) => text !== before[index]);
    const earlier = firstNew < 0 ? texts.length : firstNew;
    before = texts;
    return {
      title: asText(field(record, "model") ?? ""),
      messages: messages.slice(earlier),
      earlier,
      reply:
        field(list(field(response, "choices"))[0], "message") ??
        field(response, "output") ??
        response,
      error: asText(field(record, "error") ?? "") || null,
      ms: Number(field(record, "response_time")) * 1e3,
    };
  };
}

const Message = ({ role, message }: { role: string; message: unknown }): VNode => (
  <div class="returned">
    <h3>{abridged(role, 40)}</h3>
    <Text text={textOf(message)} />
  </div>
);

function Call({ number, call }: { number: number; call: ModelCall }): VNode {
  const summary = (
    <>
      <span class="muted">{number}</span>
      <span class="brief spring">{abridged(call.error ?? textOf(call.reply), 300)}</span>
      {call.error && <Badge word="error" />}
      <span class="muted">
        {abridged(call.title, 40)} · {duration(call.ms)}
      </span>
    </>
  );
  return (
    <Fold summary={summary}>
      {() => (
        <>
          {call.earlier > 0 && (
            <p class="muted">After the {count(call.earlier, "message")} of earlier calls:</p>
          )}
          {call.messages.map((message, index) => (
            <Message
              key={index}
              role={asText(field(message, "role") ?? "input")}
              message={message}
            />
          ))}
          <Message role={call.error ? "error" : "reply"} message={call.error ?? call.reply} />
        </>
      )}
    </Fold>
  );
}

export const ModelCalls = ({ calls }: { calls: ModelCall[] }): VNode => (
  <>
    {calls.length === 0 && (
      <Empty title="No model calls">Each appears here once it is answered.</Empty>
    )}
    {calls.map((call, index) => (
      <Call key={index} number={index + 1} call={call} />
    ))}
  </>
);
