package dev.hutch;

import java.util.Objects;

/** How a session's command ended. */
public record SessionResult(
    String status, int exitCode, Failure error, String output, boolean shellEnded, Usage usage)
    implements Outcome {
  /** Output that was streamed is not repeated here. */
  public SessionResult {
    output = Objects.toString(output, "");
  }
}
