package dev.hutch;

/** The request may succeed later. */
public final class BusyException extends ApiException {
  private static final long serialVersionUID = 1;

  BusyException(int status, String code, String message) {
    super(status, code, message);
  }
}
