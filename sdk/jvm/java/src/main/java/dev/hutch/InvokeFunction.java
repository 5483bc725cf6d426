package dev.hutch;

import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import java.lang.reflect.Type;

/** A function of yours, which runs on the thread that executes the plan. */
public final class InvokeFunction implements Feature {
  private final SynthesizedFunction signature;
  private final Invoker<JsonNode, ?> invoker;

  /**
   * The function's body.
   *
   * @param <A> a record or bean with its arguments
   * @param <R> what it returns
   */
  @FunctionalInterface
  public interface Invoker<A, R> {
    /** An exception ends the plan. */
    R invoke(A args) throws Exception;
  }

  /** The schemas come from the two classes. */
  public <A, R> InvokeFunction(
      String name, String description, Class<A> args, Class<R> returnType, Invoker<A, R> invoker) {
    this(name, description, (Type) args, (Type) returnType, invoker);
  }

  /** For generic types, such as {@code List<Order>}. */
  public <A, R> InvokeFunction(
      String name,
      String description,
      TypeReference<A> args,
      TypeReference<R> returnType,
      Invoker<A, R> invoker) {
    this(name, description, args.getType(), returnType.getType(), invoker);
  }

  private <A> InvokeFunction(
      String name, String description, Type args, Type returnType, Invoker<A, ?> typed) {
    signature = new SynthesizedFunction(name, description, args, returnType);
    invoker = json -> typed.invoke(Json.CALLER.treeToValue(json, Json.CALLER.constructType(args)));
  }

  @Override
  public JsonNode toJson() {
    return signature.describe("invoke");
  }

  String name() {
    return signature.name();
  }

  JsonNode invoke(JsonNode args) throws Exception {
    return Json.CALLER.valueToTree(invoker.invoke(args));
  }
}
