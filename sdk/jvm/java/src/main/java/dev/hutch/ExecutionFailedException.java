package dev.hutch;

import java.util.Objects;

/** Thrown by {@link Outcome#check} for code or a command that did not succeed. */
public final class ExecutionFailedException extends HutchException {
  private static final long serialVersionUID = 1;

  private final transient Outcome outcome;

  ExecutionFailedException(Outcome outcome) {
    super(Objects.toString(outcome.error(), outcome.status()), null);
    this.outcome = outcome;
  }

  /** The result, with its output. */
  public Outcome getOutcome() {
    return outcome;
  }
}
