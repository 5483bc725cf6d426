package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;

/** The client. Threads may share it. Interrupting a call cancels its work on the server. */
public final class Hutch implements AutoCloseable {
  final Link link;

  /** Uses HUTCH_URL, then this user's local server, and then a private one, once it is needed. */
  public Hutch() {
    this(null, null);
  }

  /** Uses that server. Null stands for HUTCH_URL or HUTCH_API_KEY. */
  public Hutch(String url, String apiKey) {
    link = new Link(new Server(url, apiKey), "");
  }

  /** Runs Python in a fresh sandbox. */
  public RunResult run(String code) {
    return run(code, new RunOptions());
  }

  /** Runs code in a fresh sandbox. */
  public RunResult run(String code, RunOptions options) {
    JsonNode body = options.body().put("code", code);
    return Json.read(link.call("POST", "/v1/run", body, options.listener()), RunResult.class);
  }

  /** Makes a sandbox, which closing deletes. */
  public Sandbox createSandbox() {
    return createSandbox(new SandboxOptions());
  }

  /** Makes a sandbox, which closing deletes. */
  public Sandbox createSandbox(SandboxOptions options) {
    JsonNode reply = link.call("POST", "/v1/sandboxes", options.body());
    return new Sandbox(link, Json.read(reply.path("id"), String.class), true);
  }

  /** A sandbox that exists already. Closing this handle leaves it alone. */
  public Sandbox sandbox(String id) {
    return new Sandbox(link, id, false);
  }

  /** Those that have all these labels, newest first. */
  public List<SandboxInfo> listSandboxes(Map<String, String> labels) {
    List<SandboxInfo> found = new ArrayList<>();
    String after = null;
    do {
      StringJoiner query = new StringJoiner("&", "/v1/sandboxes?", "");
      labels.forEach((name, value) -> query.add("label=" + Link.escape(name + "=" + value)));
      if (after != null) {
        query.add("after=" + Link.escape(after));
      }
      JsonNode page = link.call("GET", query.toString(), null);
      found.addAll(List.of(Json.read(page.path("sandboxes"), SandboxInfo[].class)));
      after = page.path("next").textValue();
    } while (after != null);
    return found;
  }

  /** Deletes a snapshot. */
  public void deleteSnapshot(String idOrName) {
    link.child("v1/snapshots", idOrName).call("DELETE", "", null);
  }

  /** Calls any route of the API that answers with JSON. The body may be null. */
  public JsonNode request(String method, String path, Object body) {
    if (!method.matches("[A-Z]+") || !path.matches("/[!-~]*")) {
      throw new InvalidRequestException(
          400, "invalid_request", "give a method like GET and an escaped path like /v1/status");
    }
    JsonNode json = body == null ? null : Json.CALLER.valueToTree(body);
    return link.call(method, path, json);
  }

  /** Stops the private server, if one was started. */
  @Override
  public void close() {
    link.server().close();
  }
}
