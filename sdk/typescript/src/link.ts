/** A path on the server, and the ways to call it. */

import { call, download, type Request } from "./http.js";
import type { CellOptions } from "./options.js";
import type { Server } from "./server.js";
import { fromFields, outputListener, segment, toFields, type Json } from "./wire.js";

export class Link {
  constructor(
    readonly server: Server,
    readonly path = "",
  ) {}

  child(collection: string, name: string): Link {
    return new Link(this.server, `${this.path}/${collection}/${segment(name)}`);
  }

  async download(rest: string): Promise<Buffer> {
    return download(await this.server.find(), this.path + rest);
  }

  async json(method: string, rest: string, request?: Request): Promise<Json> {
    return call(await this.server.find(), method, this.path + rest, request);
  }

  async call<T>(method: string, rest = "", request?: Request): Promise<T> {
    return fromFields<T>(await this.json(method, rest, request));
  }

  /** Posts something to run. Output that was streamed comes back as `blank`. */
  async run<T, O extends CellOptions>(
    rest: string,
    options: O,
    blank: object = { stdout: "", stderr: "" },
  ): Promise<T> {
    const { signal } = options;
    const request = { body: toFields(options), signal, listener: outputListener(options) };
    return { ...blank, ...(await this.call<T>("POST", rest, request)) };
  }
}
