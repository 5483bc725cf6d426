import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import { openSocket } from "../api";
import { Card } from "../ui/basics";

const SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash -i; exec sh -i"];
/** A browser's socket cannot push back, so output beyond this is dropped instead of piling up. */
const MAX_UNSHOWN_BYTES = 8 * 1024 * 1024;

interface Notice {
  event: string;
  data: { exit_code?: number; error?: { message: string } | null };
}

function openTerminal(parent: HTMLElement): Terminal {
  const style = getComputedStyle(parent);
  const terminal = new Terminal({
    fontFamily: style.fontFamily,
    fontSize: 13,
    scrollback: 5000,
    theme: { background: style.backgroundColor, foreground: style.color },
    // A guest may not offer links.
    linkHandler: { activate: () => undefined },
  });
  // Tab belongs to the shell, so this is the keyboard's way out.
  terminal.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));
  terminal.open(parent);
  return terminal;
}

/** Returns what closes it. */
function connect(parent: HTMLElement, path: string, ended: (why: string) => void): () => void {
  const terminal = openTerminal(parent);
  const fitter = new FitAddon();
  terminal.loadAddon(fitter);
  fitter.fit();
  const resizes = new ResizeObserver(() => fitter.fit());
  resizes.observe(parent);

  const socket = openSocket(`${path}/socket`);
  const send = (message: string | Uint8Array<ArrayBuffer>): void =>
    void (socket.readyState === WebSocket.OPEN && socket.send(message));
  const measure = (): object => ({ columns: terminal.cols, rows: terminal.rows });
  let why = "The connection was lost.";
  let unshown = 0;
  socket.onopen = () =>
    send(
      JSON.stringify({
        exec: { command: SHELL, env: { TERM: "xterm-256color" }, terminal: measure() },
      }),
    );
  socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
    if (typeof data === "string") {
      const { event, data: details } = JSON.parse(data) as Notice;
      if (event !== "started")
        why =
          event === "error"
            ? String(details.error?.message)
            : `The shell ended with code ${details.exit_code}.`;
    } else if (unshown < MAX_UNSHOWN_BYTES) {
      unshown += data.byteLength;
      terminal.write(new Uint8Array(data, 1), () => (unshown -= data.byteLength));
    }
  };
  socket.onclose = () => ended(why);
  terminal.onData((text) => send(new TextEncoder().encode(text)));
  terminal.onBinary((text) => send(Uint8Array.from(text, (character) => character.charCodeAt(0))));
  terminal.onResize(() => send(JSON.stringify({ resize: measure() })));
  terminal.focus();
  return () => {
    socket.onclose = socket.onmessage = null;
    socket.close();
    resizes.disconnect();
    terminal.dispose();
  };
}

export function TerminalCard({ path }: { path: string }): VNode {
  const parent = useRef<HTMLDivElement>(null);
  const [shells, setShells] = useState(0);
  const [ending, setEnding] = useState<string>();
  useEffect(() => {
    setEnding(undefined);
    return parent.current ? connect(parent.current, path, setEnding) : undefined;
  }, [path, shells]);
  const tools = ending ? (
    <>
      <span class="muted" role="status">
        {ending}
      </span>
      <button onClick={() => setShells(shells + 1)}>New shell</button>
    </>
  ) : (
    <span class="muted">
      <kbd>Shift</kbd> <kbd>Tab</kbd> leaves it
    </span>
  );
  return (
    <Card title="Terminal" tools={tools}>
      <div class="screen" ref={parent} />
    </Card>
  );
}
