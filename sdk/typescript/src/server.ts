/** Finds the server, or starts a private one. */

import { spawn, type ChildProcess } from "node:child_process";
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { homedir } from "node:os";
import { resolve } from "node:path";

import { HutchError, NotInstalledError, UnavailableError } from "./errors.js";
import { call, withOwnSocket, type Address } from "./http.js";

const START_TIMEOUT_MS = 120_000;
const STOP_TIMEOUT_MS = 30_000;
const NOT_INSTALLED =
  "no Hutch server is up, and `hutch` is not installed. Run `make` in a checkout of Hutch, then " +
  "add its build folder to PATH or set HUTCH_BINARY to build/hutch; or set HUTCH_URL to a server";

const variable = (name: string) => process.env[name]?.trim() || undefined;

async function findLocal(): Promise<Address | undefined> {
  const configured = variable("XDG_DATA_HOME");
  const data = configured?.startsWith("/") ? configured : `${homedir()}/.local/share`;
  const socket = resolve(variable("HUTCH_DATA_DIR") ?? `${data}/hutch`, "hutch.sock");
  const probe = async (path: string) => {
    const connection = connect(path);
    await once(connection, "connect");
    connection.destroy();
    return { socket };
  };
  return withOwnSocket(socket, probe).catch(() => undefined);
}

async function servesUrl(local: Address, url: string): Promise<boolean> {
  const own = String((await call(local, "GET", "/v1/status")).url);
  const port = own.slice(own.lastIndexOf(":") + 1);
  const names = [own, `http://localhost:${port}`, `http://127.0.0.1:${port}`];
  return names.includes(url.replace(/\/$/, ""));
}

function addressOf(url: string, key?: string): Address {
  if (key && !/^[ -~]+$/.test(key)) {
    throw new HutchError("the API key has characters that no key has");
  }
  if (/^https?:\/\/[^@?#\s]+$/.test(url) && URL.canParse(url)) return { url: new URL(url), key };
  throw new HutchError("the server's URL must be like http://127.0.0.1:9385");
}

export class Server {
  readonly #url?: string;
  readonly #key?: string;
  #address?: Promise<Address>;
  #started?: ChildProcess;
  #closed = false;

  constructor(url?: string, key?: string) {
    this.#url = url || variable("HUTCH_URL");
    this.#key = key || variable("HUTCH_API_KEY");
  }

  async find(): Promise<Address> {
    if (this.#closed) throw new HutchError("the client is closed");
    return (this.#address ??= this.#choose().catch((error: unknown) => {
      this.#address = undefined;
      throw error;
    }));
  }

  async close(): Promise<void> {
    this.#closed = true;
    await this.#address?.catch(() => undefined);
    const started = this.#started;
    if (!started || started.exitCode !== null || started.signalCode !== null) return;
    const impatience = setTimeout(() => started.kill("SIGKILL"), STOP_TIMEOUT_MS);
    started.kill();
    await once(started, "exit");
    clearTimeout(impatience);
  }

  /** The stored key is never read, so a squatter on the port cannot get it. */
  async #choose(): Promise<Address> {
    if (!this.#url) return (await findLocal()) ?? this.#startPrivate();
    const local = this.#key ? undefined : await findLocal();
    return local && (await servesUrl(local, this.#url)) ? local : addressOf(this.#url, this.#key);
  }

  async #startPrivate(): Promise<Address> {
    const child = spawn(variable("HUTCH_BINARY") ?? "hutch", ["serve", "--private"]);
    const impatience = setTimeout(() => child.kill("SIGKILL"), START_TIMEOUT_MS);
    let [path, why] = ["", ""];
    await new Promise<void>((ready, fail) => {
      child.stderr.setEncoding("utf8").on("data", (text) => (why += text));
      child.stdout.setEncoding("utf8").on("data", (text) => {
        if ((path += text).endsWith("\n")) ready();
      });
      child.on("error", (cause) => fail(new NotInstalledError(NOT_INSTALLED, { cause })));
      child.on("close", () =>
        fail(new UnavailableError(`a private server did not start: ${why.trim()}`)),
      );
    }).finally(() => clearTimeout(impatience));
    // A program that never closes the client must still be able to end, and the server follows it.
    for (const held of [child, ...(child.stdio.slice(0, 3) as Socket[])]) held.unref();
    this.#started = child;
    return { socket: path.slice(0, -1) };
  }
}
