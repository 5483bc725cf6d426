package dev.hutch;

import java.util.Objects;

/** A plan ended without an answer. If an invoke function threw, that is the cause. */
public final class PlanException extends HutchException {
  private static final long serialVersionUID = 1;

  private final transient Plan plan;

  PlanException(Plan plan, Throwable cause) {
    super(Objects.toString(plan.error(), plan.status()), cause);
    this.plan = plan;
  }

  /** The plan, with its steps. */
  public Plan getPlan() {
    return plan;
  }
}
