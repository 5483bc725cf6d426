package dev.hutch;

/** The message names the field and the fix. */
public final class InvalidRequestException extends ApiException {
  private static final long serialVersionUID = 1;

  InvalidRequestException(int status, String code, String message) {
    super(status, code, message);
  }
}
