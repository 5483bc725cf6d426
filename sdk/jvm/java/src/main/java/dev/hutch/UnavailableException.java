package dev.hutch;

/** The server could not be reached or started, or its reply was cut short or garbled. */
public class UnavailableException extends HutchException {
  private static final long serialVersionUID = 1;

  UnavailableException(String message, Throwable cause) {
    super(message, cause);
  }
}
