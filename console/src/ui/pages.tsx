import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { url } from "../api";
import { type Loaded, useLoad } from "../hooks";

/** One page of a list that the API gives in pages, kept fresh, and the buttons that turn it. */
export function usePages<Page extends { next: string | null }>(
  path: string,
): Loaded<Page> & { pager: VNode | false } {
  const [cursors, setCursors] = useState<string[]>([]);
  const after = cursors.at(-1);
  const page = useLoad<Page>(`${path}?limit=50${after ? url`&after=${after}` : ""}`, 2000);
  const next = page.value?.next;
  const pager = Boolean(after ?? next) && (
    <div class="pager">
      <button disabled={!after} onClick={() => setCursors(cursors.slice(0, -1))}>
        Previous
      </button>
      <button disabled={!next} onClick={() => next && setCursors([...cursors, next])}>
        Next
      </button>
    </div>
  );
  return { ...page, pager };
}
