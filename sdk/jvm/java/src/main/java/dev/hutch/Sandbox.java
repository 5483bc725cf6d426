package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.List;

/** A long-lived sandbox. */
public final class Sandbox implements AutoCloseable {
  private final Link link;
  private final String id;
  private volatile boolean owned;

  Sandbox(Link root, String id, boolean owned) {
    link = root.child("v1/sandboxes", id);
    this.id = id;
    this.owned = owned;
  }

  /** For {@link Hutch#sandbox}. */
  public String id() {
    return id;
  }

  /** Runs a program with its arguments, and no shell. */
  public ExecResult exec(String... command) {
    return exec(List.of(command), new ExecOptions());
  }

  /** Runs a program with its arguments, and no shell. */
  public ExecResult exec(List<String> command, ExecOptions options) {
    JsonNode body = options.body().putPOJO("command", command);
    return Json.read(link.call("POST", "/exec", body, options.listener()), ExecResult.class);
  }

  /** Starts a program in the background. */
  public SandboxProcess start(List<String> command, ExecOptions options) {
    JsonNode body = options.body().putPOJO("command", command).put("background", true);
    int pid = Json.read(link.call("POST", "/exec", body).path("pid"), Integer.class);
    return new SandboxProcess(link, pid, options.outputListener);
  }

  /** The session of that name. Its first command creates it. */
  public Session session(String name) {
    return new Session(link.child("sessions", name));
  }

  /** The context of that name. Its first cell creates it, for Python. */
  public Context context(String name) {
    return context(name, null);
  }

  /** The context of that name, for {@code python} or {@code javascript}. */
  public Context context(String name, String language) {
    return new Context(link.child("contexts", name), language);
  }

  /** Its files. */
  public SandboxFiles files() {
    return new SandboxFiles(link);
  }

  /** How it stands. */
  public SandboxInfo info() {
    return Json.read(link.call("GET", "", null), SandboxInfo.class);
  }

  /** Lets it live that long from now. */
  public SandboxInfo extend(Duration ttl) {
    return change("/extend", Json.object().put("ttl_s", Options.seconds(ttl)));
  }

  /** Freezes its processes. */
  public SandboxInfo pause() {
    return change("/pause", null);
  }

  /** Continues it if it is paused, and starts it if it is stopped. */
  public SandboxInfo resume() {
    return change("/resume", null);
  }

  /** Ends its processes, and keeps its files. */
  public SandboxInfo stop() {
    return change("/stop", null);
  }

  /** Copies its files, and returns the snapshot's id. The name may be null. */
  public String snapshot(String name) {
    JsonNode reply = link.call("POST", "/snapshots", Json.object().put("name", name));
    return Json.read(reply.path("id"), String.class);
  }

  /** The address of a server that listens in it. */
  public PortLink port(int port) {
    return Json.read(link.call("GET", "/ports/" + port, null), PortLink.class);
  }

  /** Deletes it, whoever made it. */
  public void delete() {
    link.call("DELETE", "", null);
    owned = false;
  }

  /** Deletes it if it came from {@link Hutch#createSandbox}, even on an interrupted thread. */
  @Override
  public void close() {
    boolean interrupted = Thread.interrupted();
    try {
      if (owned) {
        delete();
      }
    } catch (NotFoundException e) {
      owned = false;
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  private SandboxInfo change(String action, JsonNode body) {
    return Json.read(link.call("POST", action, body), SandboxInfo.class);
  }
}
