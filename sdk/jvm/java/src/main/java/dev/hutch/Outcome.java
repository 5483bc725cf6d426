package dev.hutch;

/** Whatever the guest does is an outcome, not an exception, until {@link #check} is called. */
public interface Outcome {
  /** {@code ok}, {@code error}, {@code timeout}, {@code memory_limit} or {@code output_limit}. */
  String status();

  /** The program's exit code. */
  int exitCode();

  /** Why it failed, or null. */
  Failure error();

  /** Whether it succeeded. */
  default boolean ok() {
    return status().equals("ok");
  }

  /** Throws {@link ExecutionFailedException} unless it succeeded. */
  default void check() {
    if (!ok()) {
      throw new ExecutionFailedException(this);
    }
  }
}
