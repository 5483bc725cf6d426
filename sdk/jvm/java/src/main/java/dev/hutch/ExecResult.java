package dev.hutch;

import com.fasterxml.jackson.annotation.JsonProperty;
import java.util.List;
import java.util.Objects;

/** How a program ended. */
public record ExecResult(
    String status,
    int exitCode,
    Failure error,
    String stdout,
    String stderr,
    @JsonProperty("stdout_base64") byte[] stdoutBytes,
    List<RefusedHost> refusedHosts,
    Usage usage)
    implements Outcome {
  /** Output that was streamed is not repeated here. */
  public ExecResult {
    stdout = Objects.toString(stdout, "");
    stderr = Objects.toString(stderr, "");
    stdoutBytes = Json.exact(stdout, stdoutBytes);
    refusedHosts = Objects.requireNonNullElse(refusedHosts, List.of());
  }
}
