package dev.hutch;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.PropertyNamingStrategies;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;

/** Between objects and JSON. */
final class Json {
  /** For the SDK's own types. */
  static final ObjectMapper API =
      JsonMapper.builder()
          .propertyNamingStrategy(PropertyNamingStrategies.SNAKE_CASE)
          .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
          .build();

  /** For the caller's types, whose members keep their names. */
  static final ObjectMapper CALLER =
      JsonMapper.builder()
          .findAndAddModules()
          .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
          .build();

  static {
    // A file of many megabytes is one string.
    var limits = API.getFactory().streamReadConstraints().rebuild();
    API.getFactory().setStreamReadConstraints(limits.maxStringLength(Integer.MAX_VALUE).build());
  }

  private Json() {}

  static ObjectNode object() {
    return API.createObjectNode();
  }

  static JsonNode parse(byte[] text) {
    try {
      return API.readTree(text);
    } catch (IOException e) {
      throw new UnavailableException("the server's reply is not JSON", e);
    }
  }

  static <T> T read(JsonNode reply, Class<T> type) {
    if (reply.isNull() || reply.isMissingNode()) {
      throw new UnavailableException("the server's reply is empty", null);
    }
    try {
      return API.treeToValue(reply, type);
    } catch (JsonProcessingException e) {
      throw new UnavailableException("the server's reply is not as expected", e);
    }
  }

  /** The server sends exact bytes only when they are not the text's. */
  static byte[] exact(String text, byte[] bytes) {
    return bytes != null ? bytes : text.getBytes(UTF_8);
  }
}
