package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;

/** Runs the model's Python, each step in a fresh sandbox. The network is off unless given. */
public final class CodeInterpreter extends GuestOptions<CodeInterpreter> implements Feature {
  /** In place of {@code pythonSandbox}. */
  public CodeInterpreter name(String name) {
    return set("name", name);
  }

  /** Added to what the model is told, such as which packages are installed. */
  public CodeInterpreter description(String text) {
    return set("description", text);
  }

  @Override
  public JsonNode toJson() {
    return body().put("type", "code_interpreter");
  }
}
