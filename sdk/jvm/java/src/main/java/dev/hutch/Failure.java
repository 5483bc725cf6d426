package dev.hutch;

/** Why code, a step or a plan failed. The traceback may be null. */
public record Failure(String type, String message, String traceback) {
  @Override
  public String toString() {
    return type + ": " + message;
  }
}
