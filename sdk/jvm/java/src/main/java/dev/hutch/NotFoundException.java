package dev.hutch;

/** There is no such sandbox, file or other thing. */
public final class NotFoundException extends ApiException {
  private static final long serialVersionUID = 1;

  NotFoundException(int status, String code, String message) {
    super(status, code, message);
  }
}
