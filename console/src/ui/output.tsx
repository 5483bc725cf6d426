// Shows what a guest wrote or returned. All of it is hostile, and goes into the page only as text.
import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

import { count, withoutEscapes } from "../format";
import { asText, isObject } from "../json";
import type { Failure } from "../types";
import { Table } from "./basics";

const MAX_CHARACTERS = 200_000;
const MAX_PIECES = 2000;
const MAX_ROWS = 200;
const MAX_COLUMNS = 50;
const MAX_CELL = 300;

export interface Piece {
  text: string;
  stream?: string;
}

/** Returns a new list, which keeps only the end of a long output. */
export function withPiece(pieces: Piece[], piece: Piece): Piece[] {
  const last = pieces.at(-1);
  const joins = last !== undefined && last.stream === piece.stream;
  const all = joins
    ? [...pieces.slice(0, -1), { ...last, text: last.text + piece.text }]
    : [...pieces, piece];
  const kept: Piece[] = [];
  let room = MAX_CHARACTERS;
  for (const { text, stream } of all.reverse()) {
    if (room <= 0 || kept.length === MAX_PIECES) break;
    kept.push({
      stream,
      text: text.length > room ? `[earlier output is left out]\n${text.slice(-room)}` : text,
    });
    room -= text.length;
  }
  return kept.reverse();
}

/** Follows its end, unless the reader has scrolled away from it. */
export function Log({ pieces, label }: { pieces: Piece[]; label: string }): VNode {
  const element = useRef<HTMLPreElement>(null);
  const follows = useRef(true);
  useLayoutEffect(() => {
    if (follows.current) element.current?.scrollTo(0, element.current.scrollHeight);
  });
  return (
    <pre
      class="log"
      role="log"
      aria-label={label}
      tabIndex={0}
      ref={element}
      onScroll={({ currentTarget: log }) =>
        (follows.current = log.scrollHeight - log.scrollTop - log.clientHeight < 24)
      }
    >
      {pieces.map(({ text, stream }, index) => (
        <span key={index} class={stream}>
          {withoutEscapes(text)}
        </span>
      ))}
    </pre>
  );
}

export const abridged = (text: string, most = MAX_CHARACTERS): string =>
  text.length > most ? `${text.slice(0, most)}…` : text;

export const Text = ({ text }: { text: string }): VNode => (
  <pre class="log" tabIndex={0}>
    {abridged(withoutEscapes(text))}
  </pre>
);

export function Grid({ columns, rows }: { columns: string[]; rows: unknown[][] }): VNode {
  const shown = columns.slice(0, MAX_COLUMNS);
  return (
    <div class="grid">
      <Table columns={shown.map((name) => abridged(name, MAX_CELL))}>
        {rows.slice(0, MAX_ROWS).map((row, number) => (
          <tr key={number}>
            {shown.map((_, column) => (
              <td key={column}>{abridged(asText(row[column]), MAX_CELL)}</td>
            ))}
          </tr>
        ))}
      </Table>
      {(rows.length > MAX_ROWS || columns.length > MAX_COLUMNS) && (
        <p class="muted">
          The start of {count(rows.length, "row")} and {count(columns.length, "column")}.
        </p>
      )}
    </div>
  );
}

/** A list of records, such as a DataFrame becomes, is a table. */
export function Value({ value }: { value: unknown }): VNode {
  if (!Array.isArray(value) || value.length === 0 || !value.every(isObject))
    return <Text text={asText(value, 2)} />;
  const columns = [...new Set(value.slice(0, MAX_ROWS).flatMap((record) => Object.keys(record)))];
  const shown = columns.slice(0, MAX_COLUMNS);
  return <Grid columns={columns} rows={value.map((record) => shown.map((name) => record[name]))} />;
}

export const FailureNote = ({ failure, line }: { failure: Failure; line?: number }): VNode => (
  <div class="problem" role="alert">
    <strong>
      {abridged(failure.type, MAX_CELL)}
      {line !== undefined && ` on line ${line}`}
    </strong>
    <p>{abridged(failure.message, 10 * MAX_CELL)}</p>
  </div>
);
