package dev.hutch;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.lang.reflect.Type;

/** A function that the model plays. Its reply is checked against the return type. */
public record SynthesizedFunction(String name, String description, Type args, Type returnType)
    implements Feature {
  @Override
  public JsonNode toJson() {
    return describe("synthesized");
  }

  JsonNode describe(String type) {
    ObjectNode json = Json.object().put("type", type).put("name", name);
    json.put("description", description).set("args", Schemas.of(args));
    return json.set("return_type", Schemas.of(returnType));
  }
}
