package dev.hutch;

import java.time.Duration;

/** The options of a new sandbox. */
public final class SandboxOptions extends GuestOptions<SandboxOptions> {
  /** How long it lives unless it is extended. */
  public SandboxOptions ttl(Duration time) {
    return set("ttl_s", seconds(time));
  }

  /** Adds a label to list it by. */
  public SandboxOptions label(String name, String value) {
    return put("labels", name, value);
  }

  /** Starts it with a snapshot's files. */
  public SandboxOptions snapshot(String idOrName) {
    return set("snapshot", idOrName);
  }
}
