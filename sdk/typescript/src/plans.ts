/** Plans: a model turns a prompt into calls of features, and the server executes them. */

import { Hutch } from "./client.js";
import { ConflictError, PlanError } from "./errors.js";
import type { Feature } from "./features.js";
import type { Streaming } from "./options.js";
import type { Plan, Step } from "./results.js";
import { fromFields, outputListener, toFields, type Json, type Listener } from "./wire.js";

/** An OpenAI-compatible model. With no `url`, it is another model at the server's URL. */
export interface Model {
  name?: string;
  url?: string;
  key?: string;
}

export interface PlanAgentOptions {
  /** By default, the server's. */
  model?: Model;
  /** By default, one code interpreter. */
  features?: Feature[];
  planningModel?: Model;
  retries?: number;
  timeoutS?: number;
  /** By default, one of its own, which closes with it. */
  client?: Hutch;
}

export interface PlanOptions extends Streaming {
  /** Hears each step begin and end. */
  onStep?: (step: Step) => unknown;
}

/** Answers prompts with a model and some features. */
export class PlanAgent implements AsyncDisposable {
  readonly #client: Hutch;
  readonly #ownsClient: boolean;
  readonly #features: Feature[];
  readonly #fields: Json;

  constructor({ client, features = [], ...rest }: PlanAgentOptions = {}) {
    this.#client = client ?? new Hutch();
    this.#ownsClient = !client;
    this.#features = [...features];
    this.#fields = toFields({ ...rest, features: features.map((feature) => feature.fields) });
  }

  /** Returns the last step's result, or throws a PlanError. */
  async executePlan<T = unknown>(prompt: string, options: PlanOptions = {}): Promise<T> {
    const { plan, failure } = await this.#follow(prompt, options);
    if (plan.status !== "ok") throw new PlanError(plan, failure);
    return plan.result as T;
  }

  /** Returns the whole plan with its steps, however it ended. */
  async runPlan(prompt: string, options: PlanOptions = {}): Promise<Plan> {
    return (await this.#follow(prompt, options)).plan;
  }

  async close(): Promise<void> {
    if (this.#ownsClient) await this.#client.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #follow(prompt: string, options: PlanOptions) {
    let failure: { cause: unknown } | undefined;
    const hearOutput = outputListener(options);
    const listener: Listener = async (name, data) => {
      if (name === "invoke") failure = await this.#invoke(data);
      else if (name === "step") await options.onStep?.(fromFields(data));
      else await hearOutput?.(name, data);
    };
    const request = { body: { ...this.#fields, prompt }, listener, signal: options.signal };
    const plan = await this.#client.link.call<Plan>("POST", "/v1/plans", request);
    return { plan, failure };
  }

  /** Returns what the function threw. */
  async #invoke(call: Json): Promise<{ cause: unknown } | undefined> {
    const feature = this.#features.find(({ fields }) => fields.name === call.function_name);
    try {
      await this.#answer(call, { result: (await feature?.invoke?.(call.args)) ?? null });
      return undefined;
    } catch (cause) {
      await this.#answer(call, { error: String(cause) });
      return { cause };
    }
  }

  async #answer(call: Json, body: Json): Promise<void> {
    const plan = this.#client.link.child("v1/plans", String(call.plan));
    try {
      await plan.child("steps", String(call.step)).json("POST", "/answer", { body });
    } catch (error) {
      // If the plan has ended meanwhile, its result says why.
      if (!(error instanceof ConflictError)) throw error;
    }
  }
}
