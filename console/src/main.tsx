import "@xterm/xterm/css/xterm.css";
import "./style/theme.css";
import "./style/controls.css";
import "./style/layout.css";
import "./style/output.css";

import { render } from "preact";

import { storeKey } from "./api";
import { App } from "./app";

/** The editor and the terminal add style sheets as they go, which the policy admits by nonce. */
function signOwnStyles(): void {
  const { nonce } = document.querySelector("script") ?? {};
  const create = document.createElement.bind(document);
  document.createElement = (name: string, options?: ElementCreationOptions) =>
    Object.assign(create(name, options), name === "style" && { nonce });
}

function takeKeyFromLink(): void {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key === null) return;
  history.replaceState(null, "", location.pathname);
  // Anything else could not be sent in a header.
  if (/^[ -~]+$/.test(key)) storeKey(key);
}

signOwnStyles();
takeKeyFromLink();
addEventListener("hashchange", takeKeyFromLink);
render(<App />, document.getElementById("app") ?? document.body);
