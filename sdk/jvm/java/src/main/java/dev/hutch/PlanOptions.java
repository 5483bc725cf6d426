package dev.hutch;

import java.time.Duration;
import java.util.function.Consumer;

/** The options of one plan. */
public final class PlanOptions extends Options<PlanOptions> {
  Consumer<Plan.Step> stepListener = step -> {};

  /** Another model for writing the plan and repairing its code. */
  public PlanOptions planningModel(Model model) {
    return set("planning_model", model);
  }

  /** Further attempts at the plan, and at each step. */
  public PlanOptions retries(int count) {
    return set("retries", count);
  }

  /** For the whole plan. */
  public PlanOptions timeout(Duration time) {
    return set("timeout_s", seconds(time));
  }

  /** Hears each step begin and end. */
  public PlanOptions onStep(Consumer<Plan.Step> listener) {
    stepListener = listener;
    return this;
  }

  /** Streams what its code writes. */
  public PlanOptions onOutput(Consumer<Output> listener) {
    return listen(listener);
  }
}
