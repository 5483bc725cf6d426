package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.function.Consumer;

/** The options of a context's cell. */
public final class CellOptions extends Options<CellOptions> {
  /** How long it may take. */
  public CellOptions timeout(Duration time) {
    return set("timeout_s", seconds(time));
  }

  /** Streams its output. */
  public CellOptions onOutput(Consumer<Output> listener) {
    return listen(listener);
  }

  /** Streams its plots and tables, each as an object keyed by MIME type. */
  public CellOptions onDisplay(Consumer<JsonNode> listener) {
    displayListener = listener;
    return this;
  }
}
