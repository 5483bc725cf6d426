package dev.hutch;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.function.Consumer;

/** The options of a program in a sandbox. */
public final class ExecOptions extends Options<ExecOptions> {
  /** The folder that it starts in. */
  public ExecOptions cwd(String path) {
    return set("cwd", path);
  }

  /** Adds an environment variable. */
  public ExecOptions env(String name, String value) {
    return put("env", name, value);
  }

  /** Its standard input. */
  public ExecOptions stdin(String text) {
    return stdin(text.getBytes(UTF_8));
  }

  /** Its standard input. */
  public ExecOptions stdin(byte[] bytes) {
    return set("stdin_base64", bytes);
  }

  /** Leaves a background program's input open, for {@link SandboxProcess#write}. */
  public ExecOptions keepStdin() {
    return set("keep_stdin", true);
  }

  /** How long it may take. */
  public ExecOptions timeout(Duration time) {
    return set("timeout_s", seconds(time));
  }

  /** Streams its output. */
  public ExecOptions onOutput(Consumer<Output> listener) {
    return listen(listener);
  }
}
