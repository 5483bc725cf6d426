import { useCallback, useEffect, useState } from "preact/hooks";

import { call } from "./api";

export const messageOf = (error: unknown): string =>
  error instanceof Error ? error.message : String(error);

export interface Loaded<Value> {
  value?: Value;
  problem?: string;
  reload: () => void;
}

/** GETs the path, and again after each pause for as long as the page is in view. */
export function useLoad<Value>(path: string, pauseMs = 0): Loaded<Value> {
  const [state, setState] = useState<{ path: string; value?: Value; problem?: string }>({ path });
  const [round, setRound] = useState(0);
  useEffect(() => {
    const leaving = new AbortController();
    const { signal } = leaving;
    let timer = 0;
    async function load(isNeeded: boolean): Promise<void> {
      try {
        if (isNeeded || !document.hidden)
          setState({ path, value: await call<Value>(path, { signal }) });
      } catch (error) {
        if (!signal.aborted)
          setState((old) => ({ ...(old.path === path && old), path, problem: messageOf(error) }));
      }
      if (pauseMs && !signal.aborted) timer = setTimeout(() => void load(false), pauseMs);
    }
    void load(true);
    return () => {
      leaving.abort();
      clearTimeout(timer);
    };
  }, [path, pauseMs, round]);
  const reload = useCallback(() => setRound((old) => old + 1), []);
  return { ...(state.path === path && state), reload };
}

export interface Action {
  busy: boolean;
  problem?: string;
  perform: (work: () => Promise<unknown>) => void;
}

/** For what a button does: whether it is under way, and why it failed. */
export function useAction(afterwards?: () => void): Action {
  const [state, setState] = useState<Omit<Action, "perform">>({ busy: false });
  function perform(work: () => Promise<unknown>): void {
    setState({ busy: true });
    void work()
      .then(
        () => setState({ busy: false }),
        (error: unknown) =>
          setState({ busy: false, problem: isAbort(error) ? undefined : messageOf(error) }),
      )
      .finally(afterwards);
  }
  return { ...state, perform };
}

export const isAbort = (error: unknown): boolean =>
  error instanceof DOMException && error.name === "AbortError";

/** The words after `#/`. */
export function useRoute(): string[] {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setHash(location.hash);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return hash.split("/").slice(1);
}
