package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.Objects;

/** How a cell ended. {@code result} is its last expression. */
public record CellResult(
    String status,
    int exitCode,
    Failure error,
    JsonNode result,
    String stdout,
    String stderr,
    List<JsonNode> displays,
    boolean stateLost,
    Usage usage)
    implements Outcome {
  /** Output that was streamed is not repeated here. */
  public CellResult {
    stdout = Objects.toString(stdout, "");
    stderr = Objects.toString(stderr, "");
  }
}
