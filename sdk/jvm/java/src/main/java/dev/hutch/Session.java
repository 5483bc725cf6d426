package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;

/** A bash that keeps its folder, variables and jobs between commands. */
public final class Session {
  private final Link link;

  Session(Link link) {
    this.link = link;
  }

  /** Runs a command line. */
  public SessionResult run(String command) {
    return run(command, new CommandOptions());
  }

  /** Runs a command line. */
  public SessionResult run(String command, CommandOptions options) {
    JsonNode body = options.body().put("command", command);
    return Json.read(link.call("POST", "/run", body, options.listener()), SessionResult.class);
  }

  /** Stops what is running, and keeps the state. */
  public void interrupt() {
    link.call("POST", "/interrupt", null);
  }

  /** Ends the shell. */
  public void delete() {
    link.call("DELETE", "", null);
  }
}
