import type { VNode } from "preact";

import { storedKey, storeKey } from "./api";
import { Form, Problem } from "./ui/basics";

export function SignIn(): VNode {
  return (
    <main class="sign-in">
      <Form class="card" submit={(field) => storeKey(field("key"))}>
        <img src="/console/icon.svg" alt="" />
        <h1>Open Hutch</h1>
        <p class="muted">
          Paste the server's <code>HUTCH_API_KEY</code>. If you have set none, it is in{" "}
          <code>~/.local/share/hutch/api-key</code>. Only this tab keeps it.
        </p>
        <Problem text={storedKey() && "The server did not accept that key."} />
        <input
          name="key"
          type="password"
          aria-label="API key"
          placeholder="e2b_…"
          pattern="[ -~]+"
          required
          ref={focus}
        />
        <button class="primary">Open</button>
      </Form>
    </main>
  );
}

function focus(input: HTMLInputElement | null): void {
  input?.focus();
}
