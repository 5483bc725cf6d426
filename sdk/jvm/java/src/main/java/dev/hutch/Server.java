package dev.hutch;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** Finds the server, or starts a private one. */
final class Server {
  private static final int START_TIMEOUT_S = 120;
  private static final int STOP_TIMEOUT_S = 30;

  private final String url;
  private final String key;
  private Address address;
  private Process started;
  private boolean closed;

  Server(String url, String key) {
    this.url = url != null ? url : variable("HUTCH_URL", null);
    this.key = key != null ? key : variable("HUTCH_API_KEY", null);
  }

  synchronized Address find() {
    if (closed) {
      throw new HutchException("the client is closed", null);
    }
    if (address == null) {
      address = choose();
    }
    return address;
  }

  synchronized void close() {
    closed = true;
    stopPrivate();
  }

  /** The stored key is never read, so a squatter on the port cannot get it. */
  private Address choose() {
    Address local = url == null || key == null ? findLocal() : null;
    if (url == null) {
      return local != null ? local : startPrivate();
    }
    return local != null && servesUrl(local) ? local : Address.ofUrl(url, key);
  }

  private boolean servesUrl(Address local) {
    String own = Link.call(local, "GET", "/v1/status", null, null).path("url").asText();
    String port = own.substring(own.lastIndexOf(':') + 1);
    return List.of(own, "http://localhost:" + port, "http://127.0.0.1:" + port)
        .contains(url.replaceFirst("/$", ""));
  }

  private static Address findLocal() {
    String data = variable("XDG_DATA_HOME", "");
    if (!data.startsWith("/")) {
      data = variable("HOME", System.getProperty("user.home")) + "/.local/share";
    }
    Path socket = Path.of(variable("HUTCH_DATA_DIR", data + "/hutch"), "hutch.sock");
    Address local = Address.ofSocket(socket.toAbsolutePath());
    try {
      local.connect().channel().close();
      return local;
    } catch (IOException | UnsupportedOperationException e) {
      return null;
    }
  }

  private Address startPrivate() {
    String binary = findBinary();
    try {
      started = new ProcessBuilder(binary, "serve", "--private").start();
      CompletableFuture<Void> impatience =
          CompletableFuture.runAsync(
              started::destroyForcibly,
              CompletableFuture.delayedExecutor(START_TIMEOUT_S, TimeUnit.SECONDS));
      String path = started.inputReader(UTF_8).readLine();
      impatience.cancel(false);
      if (path != null) {
        return Address.ofSocket(Path.of(path));
      }
      String why = new String(started.getErrorStream().readAllBytes(), UTF_8).strip();
      stopPrivate();
      throw new UnavailableException("a private server did not start: " + why, null);
    } catch (IOException e) {
      stopPrivate();
      throw new UnavailableException("cannot start " + binary + ": " + e.getMessage(), e);
    }
  }

  private void stopPrivate() {
    if (started == null) {
      return;
    }
    started.destroy();
    try {
      if (!started.waitFor(STOP_TIMEOUT_S, TimeUnit.SECONDS)) {
        started.destroyForcibly();
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    started = null;
  }

  private static String findBinary() {
    String name = variable("HUTCH_BINARY", "hutch");
    for (String folder : (name.contains("/") ? "" : variable("PATH", "")).split(":")) {
      Path candidate = Path.of(folder).resolve(name);
      if (Files.isRegularFile(candidate) && Files.isExecutable(candidate)) {
        return candidate.toString();
      }
    }
    throw new NotInstalledException();
  }

  private static String variable(String name, String otherwise) {
    String value = System.getenv(name);
    return value == null || value.isBlank() ? otherwise : value.strip();
  }
}
