package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;

/** A piece of {@code stdout}, {@code stderr}, or a session's merged {@code output}. */
public record Output(String stream, String text, byte[] data) {
  static Output of(String stream, JsonNode event) {
    String text = event.path("text").asText();
    byte[] bytes = event.has("base64") ? Json.read(event.get("base64"), byte[].class) : null;
    return new Output(stream, text, Json.exact(text, bytes));
  }
}
