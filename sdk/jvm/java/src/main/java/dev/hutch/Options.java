package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.Consumer;

/**
 * A request's options. Each has the meaning of the API's field of that name.
 *
 * @param <T> the subclass, so that calls chain
 */
public abstract class Options<T extends Options<T>> {
  final ObjectNode fields = Json.object();
  Consumer<Output> outputListener;
  Consumer<JsonNode> displayListener;

  Options() {}

  /** Sets any field, by its name in the API. */
  public T set(String field, Object value) {
    fields.set(field, Json.CALLER.valueToTree(value));
    return self();
  }

  @SuppressWarnings("unchecked")
  T self() {
    return (T) this;
  }

  T put(String object, String name, Object value) {
    fields.withObjectProperty(object).set(name, Json.CALLER.valueToTree(value));
    return self();
  }

  T listen(Consumer<Output> listener) {
    outputListener = listener;
    return self();
  }

  /** A copy, so that options can be used again. */
  ObjectNode body() {
    return fields.deepCopy();
  }

  /** Null if nothing is to be streamed. */
  BiConsumer<String, JsonNode> listener() {
    if (outputListener == null && displayListener == null) {
      return null;
    }
    return (name, data) -> {
      if (outputListener != null && List.of("stdout", "stderr", "output").contains(name)) {
        outputListener.accept(Output.of(name, data));
      } else if (displayListener != null && name.equals("display")) {
        displayListener.accept(data.path("bundle"));
      }
    };
  }

  static double seconds(Duration time) {
    return time.toMillis() / 1000.0;
  }
}
