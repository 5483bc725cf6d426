package dev.hutch;

import com.fasterxml.jackson.databind.BeanDescription;
import com.fasterxml.jackson.databind.JavaType;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.introspect.BeanPropertyDefinition;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.lang.reflect.Type;
import java.util.HashSet;
import java.util.Set;

/** Writes the JSON Schema of a type, as Jackson sees it. */
final class Schemas {
  private static final Set<Class<?>> INTEGERS =
      Set.of(
          int.class, long.class, short.class, byte.class,
          Integer.class, Long.class, Short.class, Byte.class);

  private final Set<JavaType> enclosing = new HashSet<>();

  private Schemas() {}

  static ObjectNode of(Type type) {
    return new Schemas().describe(Json.CALLER.constructType(type));
  }

  private ObjectNode describe(JavaType type) {
    ObjectNode schema = Json.object();
    Class<?> raw = type.getRawClass();
    if (raw == boolean.class || raw == Boolean.class) {
      schema.put("type", "boolean");
    } else if (INTEGERS.contains(raw)) {
      schema.put("type", "integer");
    } else if (raw == double.class || raw == float.class || type.isTypeOrSubTypeOf(Number.class)) {
      schema.put("type", "number");
    } else if (raw == String.class || raw == char.class || raw == byte[].class) {
      schema.put("type", "string");
    } else if (type.isEnumType()) {
      schema.set("enum", Json.CALLER.valueToTree(raw.getEnumConstants()));
    } else if (type.isMapLikeType()) {
      schema.put("type", "object").set("additionalProperties", describe(type.getContentType()));
    } else if (type.isContainerType()) {
      schema.put("type", "array").set("items", describe(type.getContentType()));
    } else if (isBean(type) && enclosing.add(type)) {
      addMembers(schema.put("type", "object"), type);
      enclosing.remove(type);
    }
    return schema;
  }

  /** The platform's other types, and those with a form of their own, may be any JSON. */
  private static boolean isBean(JavaType type) {
    return !type.getRawClass().getName().matches("(java|kotlin)\\..*")
        && !type.isTypeOrSubTypeOf(JsonNode.class)
        && introspect(type).findJsonValueAccessor() == null;
  }

  private static BeanDescription introspect(JavaType type) {
    return Json.CALLER.getDeserializationConfig().introspect(type);
  }

  private void addMembers(ObjectNode schema, JavaType type) {
    ObjectNode members = schema.putObject("properties");
    ArrayNode required = schema.putArray("required");
    for (BeanPropertyDefinition property : introspect(type).findProperties()) {
      ObjectNode member = describe(property.getPrimaryType());
      if (!Boolean.FALSE.equals(property.getMetadata().getRequired())) {
        required.add(property.getName());
      } else if (!property.getPrimaryType().isPrimitive()) {
        ObjectNode orNull = Json.object();
        orNull.putArray("anyOf").add(member).addObject().put("type", "null");
        member = orNull;
      }
      if (property.getMetadata().getDescription() != null) {
        member.put("description", property.getMetadata().getDescription());
      }
      members.set(property.getName(), member);
    }
  }
}
