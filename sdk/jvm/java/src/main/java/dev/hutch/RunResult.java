package dev.hutch;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.Objects;

/** How a run ended. {@code result} is what {@code main} returned. */
public record RunResult(
    String status,
    int exitCode,
    Failure error,
    JsonNode result,
    String stdout,
    String stderr,
    @JsonProperty("stdout_base64") byte[] stdoutBytes,
    List<Artifact> artifacts,
    List<RefusedHost> refusedHosts,
    Usage usage)
    implements Outcome {
  /** Output that was streamed is not repeated here. */
  public RunResult {
    stdout = Objects.toString(stdout, "");
    stderr = Objects.toString(stderr, "");
    stdoutBytes = Json.exact(stdout, stdoutBytes);
  }
}
