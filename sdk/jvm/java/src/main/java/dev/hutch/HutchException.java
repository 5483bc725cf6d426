package dev.hutch;

/** What the SDK throws. An interrupted call throws one, and leaves the thread's flag set. */
public class HutchException extends RuntimeException {
  private static final long serialVersionUID = 1;

  HutchException(String message, Throwable cause) {
    super(message, cause);
  }
}
