package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;

/** A plan that has ended: {@code ok}, {@code error}, {@code timeout} or {@code cancelled}. */
public record Plan(String id, String status, JsonNode result, Failure error, List<Step> steps) {
  /** One call of a feature. */
  public record Step(
      int id,
      String thought,
      String functionName,
      String status,
      JsonNode args,
      JsonNode result,
      Failure error,
      String code,
      String stdout,
      String stderr,
      List<Artifact> artifacts,
      List<Repair> repairs) {}

  /** An attempt that failed, and that the model then corrected. */
  public record Repair(String code, Failure error) {}
}
