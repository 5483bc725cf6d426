package dev.hutch;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.List;

/**
 * What runs, sandboxes and code interpreters have in common.
 *
 * @param <T> the subclass, so that calls chain
 */
public abstract class GuestOptions<T extends GuestOptions<T>> extends Options<T> {
  GuestOptions() {}

  /** Adds an input file. */
  public T file(String path, byte[] content) {
    fields.withArrayProperty("files").addObject().put("path", path).put("content_base64", content);
    return self();
  }

  /** Adds an input file, as UTF-8. */
  public T file(String path, String content) {
    return file(path, content.getBytes(UTF_8));
  }

  /** Adds an environment variable. */
  public T env(String name, String value) {
    return put("env", name, value);
  }

  /** The named set of packages, or image. */
  public T environment(String name) {
    return set("environment", name);
  }

  /** {@code native}, {@code gvisor} or {@code wasm}. */
  public T isolation(String kind) {
    return set("isolation", kind);
  }

  /** {@code off} or {@code public}. */
  public T network(String policy) {
    return set("network", policy);
  }

  /** Only these hosts. */
  public T network(List<String> hosts) {
    return set("network", hosts);
  }

  /** The limit {@code timeout_s}. */
  public T timeout(Duration time) {
    return limit("timeout_s", seconds(time));
  }

  /** Any limit, such as {@code memory_mb}. */
  public T limit(String name, Number value) {
    return put("limits", name, value);
  }
}
