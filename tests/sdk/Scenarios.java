import dev.hutch.ApiException;
import dev.hutch.CodeInterpreter;
import dev.hutch.ExecOptions;
import dev.hutch.Hutch;
import dev.hutch.HutchException;
import dev.hutch.InvokeFunction;
import dev.hutch.Model;
import dev.hutch.PlanAgent;
import dev.hutch.PlanException;
import dev.hutch.PlanOptions;
import dev.hutch.RunOptions;
import dev.hutch.Sandbox;
import dev.hutch.SandboxOptions;
import dev.hutch.SynthesizedFunction;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;

/** Prints what tests/e2e/test_sdks.py expects. */
class Scenarios {
  static final String NAME = "a b/é&?#%+.bin";

  record Lookup(int number) {}

  record Order(String city, List<String> items) {}

  record Mood(boolean glad) {}

  record Answer(String result) {}

  public static void main(String[] args) throws InterruptedException {
    try (var hutch = new Hutch()) {
      if (args[0].equals("all")) {
        runs(hutch);
        cancelling(hutch);
        sandboxes(hutch);
        plans(hutch);
        return;
      }
      try {
        show("found", hutch.request("GET", "/v1/status", null).get("url").asText());
      } catch (HutchException e) {
        show(kind(e), e.getMessage());
      }
    }
  }

  static void show(String name, Object... values) {
    var words = Arrays.stream(values).map(String::valueOf).toList();
    System.out.println(name + ": " + String.join(" ", words));
  }

  static HutchException failure(Runnable action) {
    try {
      action.run();
    } catch (HutchException e) {
      return e;
    }
    throw new AssertionError("it succeeded");
  }

  static String kind(Exception e) {
    return e.getClass().getSimpleName().replaceFirst("(Failed)?Exception", "");
  }

  static RunOptions bash() {
    return new RunOptions().language("bash");
  }

  static void runs(Hutch hutch) {
    var code = "def main(snake_case): return {'snake_case': snake_case + open('in').read()}";
    var options = new RunOptions().arguments(Map.of("snake_case", "é")).file("in", "😀");
    show("run", hutch.run(code, options).result().get("snake_case").asText());
    code = "cat; echo $A; mkdir -p artifacts; printf hi > artifacts/a.txt";
    var ran = hutch.run(code, bash().stdin("in").env("A", "b").network("off"));
    show("bash", ran.stdout().strip(), new String(ran.artifacts().get(0).content()));
    show("bytes", HexFormat.of().formatHex(hutch.run("printf '\\377'", bash()).stdoutBytes()));
    ran = hutch.run("1 / 0");
    show("failed", ran.error().type(), kind(failure(ran::check)));
    show("limit", hutch.run("sleep 60", bash().timeout(Duration.ofMillis(50))).status());
    var text = new StringBuilder();
    options = new RunOptions().onOutput(piece -> text.append(piece.text()));
    hutch.run("print('é' * 200000, end='')", options);
    show("stream", text.chars().filter(c -> c == 'é').count());
  }

  static void cancelling(Hutch hutch) throws InterruptedException {
    var options = bash().timeout(Duration.ofMinutes(10));
    options.onOutput(piece -> Thread.currentThread().interrupt());
    failure(() -> hutch.run("echo; sleep 600", options));
    show("cancelled", Thread.interrupted());
    while (hutch.request("GET", "/v1/status", null).get("running").asInt() > 0) {
      Thread.sleep(20);
    }
  }

  static void sandboxes(Hutch hutch) {
    String id;
    try (var box = hutch.createSandbox(new SandboxOptions().label("my_label", "a&b"))) {
      id = box.id();
      var listed = hutch.listSandboxes(Map.of("my_label", "a&b")).get(0);
      show("listed", listed.labels().get("my_label"));
      use(box);
    }
    show("closed", ((ApiException) failure(hutch.sandbox(id)::info)).getCode());
    show("name", kind(failure(() -> hutch.deleteSnapshot("../status"))));
    show("refused", kind(failure(() -> hutch.run("", bash().limit("memory_mb", -1)))));
  }

  static void use(Sandbox box) {
    show("exec", box.exec("printf", "%s", "$A; b").stdout());
    box.session("main").run("cd /tmp; A=kept");
    show("session", box.session("main").run("printf $A$PWD").output());
    var context = box.context("main");
    context.run("x = 41");
    show("context", context.run("x + 1").result());
    context.restart();
    show("restarted", context.run("x").error().type());
    box.files().write(NAME, new byte[3_000_000]);
    box.files().move(NAME, NAME + "2");
    show("files", box.files().list("a b").get(0).name(), box.files().read(NAME + "2").length);
    box.files().remove("a b", true);
    show("removed", kind(failure(() -> box.files().stat("a b"))));
    var cat = box.start(List.of("cat"), new ExecOptions().keepStdin());
    cat.write("fed".getBytes(), true);
    show("process", cat.waitFor().stdout());
    show("states", box.pause().state(), box.resume().state());
  }

  static Order getOrder(Lookup lookup) {
    if (lookup.number() != 17) {
      throw new IllegalStateException("no such order");
    }
    return new Order("Oslo", List.of("hay"));
  }

  static void plans(Hutch hutch) {
    var features =
        List.of(
            new InvokeFunction(
                "getOrder", "Finds an order", Lookup.class, Order.class, Scenarios::getOrder),
            new SynthesizedFunction("mood", "Judges an order", Order.class, Mood.class),
            new CodeInterpreter().env("A", "b"));
    var model = new Model("own", System.getenv("MODEL_URL"), "own-key");
    try (var agent = new PlanAgent(model, features, hutch)) {
      var steps = new ArrayList<dev.hutch.Plan.Step>();
      var options = new PlanOptions().onStep(steps::add);
      show("features", agent.executePlanAsync("order 17", Answer.class, options).join().result());
      steps.removeIf(step -> !step.status().equals("ok"));
      show("steps", steps.stream().map(step -> step.functionName()).toArray());
      var error = (PlanException) failure(() -> agent.executePlan("order 18"));
      show("thrown", error.getPlan().error().type(), error.getCause().getMessage());
    }
  }
}
