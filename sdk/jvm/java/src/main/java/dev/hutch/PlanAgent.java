package dev.hutch;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.type.TypeReference;
import com.fasterxml.jackson.databind.JsonNode;
import java.lang.reflect.Type;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BiConsumer;

/** Answers prompts with a model and some features. Threads may share it. */
public final class PlanAgent implements AutoCloseable {
  private final Hutch client;
  private final boolean ownsClient;
  private final Model model;
  private final List<JsonNode> features;
  private final Map<String, InvokeFunction> functions = new HashMap<>();

  /** With the server's model and one code interpreter. */
  public PlanAgent() {
    this(null, List.of());
  }

  /** A null model is the server's, and no features means one code interpreter. */
  public PlanAgent(Model model, List<? extends Feature> features) {
    this(model, features, null);
  }

  /** Uses your client, and leaves it open. */
  public PlanAgent(Model model, List<? extends Feature> features, Hutch client) {
    ownsClient = client == null;
    this.client = ownsClient ? new Hutch() : client;
    this.model = model;
    this.features = features.stream().map(Feature::toJson).toList();
    for (Feature feature : features) {
      if (feature instanceof InvokeFunction function) {
        functions.put(function.name(), function);
      }
    }
  }

  /** Returns the last step's result, or throws {@link PlanException}. */
  public JsonNode executePlan(String prompt) {
    return executePlan(prompt, JsonNode.class, new PlanOptions());
  }

  /** Returns the last step's result as that type, or throws {@link PlanException}. */
  public <T> T executePlan(String prompt, Class<T> type, PlanOptions options) {
    return type.cast(executePlan(prompt, (Type) type, options));
  }

  /** Likewise, for a generic type. */
  public <T> T executePlan(String prompt, TypeReference<T> type, PlanOptions options) {
    return executePlan(prompt, type.getType(), options);
  }

  private <T> T executePlan(String prompt, Type type, PlanOptions options) {
    AtomicReference<Exception> cause = new AtomicReference<>();
    Plan plan = follow(prompt, options, cause);
    if (!plan.status().equals("ok")) {
      throw new PlanException(plan, cause.get());
    }
    try {
      return Json.CALLER.treeToValue(plan.result(), Json.CALLER.constructType(type));
    } catch (JsonProcessingException e) {
      throw new HutchException("the plan's result is no " + type.getTypeName(), e);
    }
  }

  /** Executes the plan on a thread of its own. Cancelling the future cancels the plan. */
  public CompletableFuture<JsonNode> executePlanAsync(String prompt) {
    return executePlanAsync(prompt, JsonNode.class, new PlanOptions());
  }

  /** Executes the plan on a thread of its own. Cancelling the future cancels the plan. */
  public <T> CompletableFuture<T> executePlanAsync(
      String prompt, Class<T> type, PlanOptions options) {
    AtomicReference<Thread> worker = new AtomicReference<>();
    CompletableFuture<T> future =
        CompletableFuture.supplyAsync(
            () -> executePlan(prompt, type, options), task -> worker.set(new Thread(task, "plan")));
    worker.get().setDaemon(true);
    worker.get().start();
    future.whenComplete(
        (result, error) -> {
          if (Thread.currentThread() != worker.get()) {
            worker.get().interrupt();
          }
        });
    return future;
  }

  /** Returns the whole plan with its steps, however it ended. */
  public Plan runPlan(String prompt, PlanOptions options) {
    return follow(prompt, options, new AtomicReference<>());
  }

  /** Closes the client, unless it was given one. */
  @Override
  public void close() {
    if (ownsClient) {
      client.close();
    }
  }

  private Plan follow(String prompt, PlanOptions options, AtomicReference<Exception> cause) {
    JsonNode body =
        options.body().put("prompt", prompt).putPOJO("model", model).putPOJO("features", features);
    BiConsumer<String, JsonNode> output = options.listener();
    BiConsumer<String, JsonNode> listener =
        (name, data) -> {
          if (name.equals("invoke")) {
            cause.set(invoke(data));
          } else if (name.equals("step")) {
            options.stepListener.accept(Json.read(data, Plan.Step.class));
          } else if (output != null) {
            output.accept(name, data);
          }
        };
    return Json.read(client.link.call("POST", "/v1/plans", body, listener), Plan.class);
  }

  /** Returns what the function threw, or null. */
  private Exception invoke(JsonNode call) {
    try {
      InvokeFunction function = functions.get(call.path("function_name").asText());
      answer(call, Json.object().set("result", function.invoke(call.path("args"))));
      return null;
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new HutchException("the call was interrupted", e);
    } catch (Exception e) {
      answer(call, Json.object().put("error", e.toString()));
      return e;
    }
  }

  private void answer(JsonNode call, JsonNode answer) {
    Link plan = client.link.child("v1/plans", call.path("plan").asText());
    try {
      plan.child("steps", call.path("step").asText()).call("POST", "/answer", answer);
    } catch (ConflictException expected) {
      // The plan has ended meanwhile, and its result says why.
    }
  }
}
