package dev.hutch;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.function.Consumer;

/** The options of a run. */
public final class RunOptions extends GuestOptions<RunOptions> {
  /** Python, with the server's defaults. */
  public RunOptions() {
    language("python");
  }

  /** {@code python}, {@code javascript} or {@code bash}. */
  public RunOptions language(String name) {
    return set("language", name);
  }

  /** Calls {@code main} with the members of a map or object. */
  public RunOptions arguments(Object arguments) {
    return set("arguments", arguments);
  }

  /** Its standard input. */
  public RunOptions stdin(String text) {
    return stdin(text.getBytes(UTF_8));
  }

  /** Its standard input. */
  public RunOptions stdin(byte[] bytes) {
    return set("stdin_base64", bytes);
  }

  /** Streams its output. */
  public RunOptions onOutput(Consumer<Output> listener) {
    return listen(listener);
  }
}
