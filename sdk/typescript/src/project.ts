/** Starting an agent on a project that must be uploaded first. */

import { execFile } from "node:child_process";
import { resolve } from "node:path";
import { promisify } from "node:util";

import { InvalidRequestError } from "./errors.js";
import type { Link } from "./link.js";
import type { Content } from "./options.js";
import { invalid, type Json } from "./wire.js";

const UPLOAD_RETRIES = 3;

async function pack(project: Content): Promise<Uint8Array> {
  if (typeof project !== "string") return project;
  const command = ["-cf", "-", "-C", resolve(project), "."];
  try {
    return (await promisify(execFile)("tar", command, { encoding: "buffer", maxBuffer: Infinity }))
      .stdout;
  } catch (error) {
    throw invalid(`cannot read the project's folder: ${error}`);
  }
}

/** Behind a load balancer, the upload must go to the node of any other id in the request. */
function uploadHeaders(body: Json): Record<string, string> {
  const names = [body.sandbox, body.snapshot, (body.model as Json | undefined)?.replay];
  const id = names.find((name) => typeof name === "string" && /^[a-z0-9]{28}$/.test(name));
  return id ? { "hutch-node": String(id).slice(0, 4) } : {};
}

/** Uploads the project, and again if other clients' uploads have pushed it out. */
export async function startOnProject(root: Link, body: Json, project: Content): Promise<Json> {
  const request = { body: await pack(project), headers: uploadHeaders(body) };
  for (let retries = UPLOAD_RETRIES; ; retries--) {
    const { upload } = await root.json("POST", "/v1/uploads", request);
    try {
      return await root.json("POST", "/v1/agent-runs", {
        body: { ...body, project_upload: upload },
      });
    } catch (error) {
      const isGone =
        error instanceof InvalidRequestError &&
        error.message.startsWith("project_upload: there is no such upload");
      if (!isGone || retries === 0) throw error;
    }
  }
}
