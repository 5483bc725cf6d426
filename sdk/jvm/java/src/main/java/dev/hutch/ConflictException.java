package dev.hutch;

/** The thing exists already, or is in the wrong state. */
public final class ConflictException extends ApiException {
  private static final long serialVersionUID = 1;

  ConflictException(int status, String code, String message) {
    super(status, code, message);
  }
}
