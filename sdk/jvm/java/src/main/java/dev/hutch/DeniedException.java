package dev.hutch;

/** The key is wrong, or the action is not allowed. */
public final class DeniedException extends ApiException {
  private static final long serialVersionUID = 1;

  DeniedException(int status, String code, String message) {
    super(status, code, message);
  }
}
