package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;

/** An interpreter that keeps its variables between cells. */
public final class Context {
  private final Link link;
  private final String language;

  Context(Link link, String language) {
    this.link = link;
    this.language = language;
  }

  /** Runs a cell. */
  public CellResult run(String code) {
    return run(code, new CellOptions());
  }

  /** Runs a cell. */
  public CellResult run(String code, CellOptions options) {
    JsonNode body = options.body().put("code", code).put("language", language);
    return Json.read(link.call("POST", "/run", body, options.listener()), CellResult.class);
  }

  /** Stops what is running, and keeps the state. */
  public void interrupt() {
    link.call("POST", "/interrupt", null);
  }

  /** Forgets every variable. */
  public void restart() {
    link.call("POST", "/restart", null);
  }

  /** Ends the interpreter. */
  public void delete() {
    link.call("DELETE", "", null);
  }
}
