import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";

import { AgentsPage } from "./agents/page";
import { keyEvents, storedKey, storeKey } from "./api";
import { EnvironmentsPage } from "./environments";
import { useLoad, useRoute } from "./hooks";
import { PlaygroundPage } from "./playground/page";
import { SandboxesPage } from "./sandboxes/page";
import { SignIn } from "./sign-in";
import { StatusPage } from "./status/page";
import type { Key, Status } from "./types";
import { Problem } from "./ui/basics";
import { Icon, type IconName } from "./ui/icons";

export interface PageProps {
  status: Status;
  ownKey: Key;
  /** What follows the page's name in the address. */
  words: string[];
}

const PAGES: { name: IconName; title: string; Page: (props: PageProps) => VNode }[] = [
  { name: "playground", title: "Playground", Page: PlaygroundPage },
  { name: "sandboxes", title: "Sandboxes", Page: SandboxesPage },
  { name: "agents", title: "Agents and plans", Page: AgentsPage },
  { name: "environments", title: "Environments", Page: EnvironmentsPage },
  { name: "status", title: "Status", Page: StatusPage },
];

const THEME_ITEM = "hutch.theme";

function useTheme(): [isDark: boolean, toggle: () => void] {
  const [chosen, choose] = useState(localStorage.getItem(THEME_ITEM));
  const isDark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  useLayoutEffect(() => {
    if (!chosen) return;
    document.documentElement.dataset.theme = chosen;
    localStorage.setItem(THEME_ITEM, chosen);
  }, [chosen]);
  return [isDark, () => choose(isDark ? "light" : "dark")];
}

function Shell({ theme: [isDark, toggleTheme] }: { theme: ReturnType<typeof useTheme> }): VNode {
  const [name, ...words] = useRoute();
  const { value: status, problem } = useLoad<Status>("/v1/status", name === "status" ? 1000 : 5000);
  const { value: ownKey, problem: keyProblem } = useLoad<Key>("/v1/key", 5000);
  const page = PAGES.find((known) => known.name === name) ?? PAGES[0];
  useEffect(() => {
    document.title = `${page?.title} · Hutch`;
  }, [page]);
  if (!status || !ownKey) return <Problem text={problem ?? keyProblem} />;
  return (
    <div class="shell">
      <nav aria-label="Pages">
        <span class="brand">
          <img src="/console/icon.svg" alt="" /> <span>Hutch</span>
        </span>
        {PAGES.map((known) => (
          <a
            key={known.name}
            href={`#/${known.name}`}
            title={known.title}
            aria-current={known === page && "page"}
          >
            <Icon name={known.name} /> <span>{known.title}</span>
          </a>
        ))}
        <span class="spring" />
        <button onClick={toggleTheme} title="Switch the theme">
          <Icon name="theme" /> <span>{isDark ? "Light theme" : "Dark theme"}</span>
        </button>
        {storedKey() && (
          <button onClick={() => storeKey(null)} title="Forget the key">
            <Icon name="leave" /> <span>Forget the key</span>
          </button>
        )}
      </nav>
      <main>
        <Problem text={problem ?? status.fault} />
        {page && <page.Page status={status} ownKey={ownKey} words={words} />}
      </main>
    </div>
  );
}

export function App(): VNode {
  const theme = useTheme();
  const [state, setState] = useState({ refused: false, attempt: 0 });
  useLayoutEffect(() => {
    keyEvents.addEventListener("refused", () => setState((old) => ({ ...old, refused: true })));
    keyEvents.addEventListener("change", () =>
      setState((old) => ({ refused: false, attempt: old.attempt + 1 })),
    );
  }, []);
  return state.refused ? <SignIn /> : <Shell key={state.attempt} theme={theme} />;
}
