import dev.hutch.Hutch;
import dev.hutch.PlanAgent;

class Barn {
  public static void main(String[] args) {
    try (var agent = new PlanAgent()) {
      var question = "A barn holds rabbits and chickens: 150 heads, 396 legs. How many chickens?";
      System.out.println(agent.executePlanAsync(question).join().get("result"));
    }
    try (var hutch = new Hutch();
        var sandbox = hutch.createSandbox()) {
      sandbox.files().write("heads.txt", "150");
      var cell = sandbox.context("main").run("int(open('heads.txt').read()) - 102");
      System.out.println(cell.result());
    }
  }
}
