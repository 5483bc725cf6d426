package dev.hutch;

import java.time.Duration;
import java.util.function.Consumer;

/** The options of a session's command. */
public final class CommandOptions extends Options<CommandOptions> {
  /** How long it may take. */
  public CommandOptions timeout(Duration time) {
    return set("timeout_s", seconds(time));
  }

  /** Streams its output. */
  public CommandOptions onOutput(Consumer<Output> listener) {
    return listen(listener);
  }
}
