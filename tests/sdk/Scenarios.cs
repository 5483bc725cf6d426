// Prints what tests/e2e/test_sdks.py expects.

using System.Text;
using Hutch;

static class Scenarios
{
    const string Name = "a b/é&?#%+.bin";

    static readonly RunOptions Bash = new() { Language = "bash" };

    sealed record Lookup(int Number, string? Note = null);

    sealed record Order(string City, string[] Items);

    sealed record Mood(bool Glad);

    sealed record Answer(string Result);

    static async Task Main(string[] args)
    {
        await using var hutch = new HutchClient();
        if (args[0] == "all")
        {
            foreach (var scenario in new[] { Runs, Cancelling, Sandboxes, Plans })
            {
                await scenario(hutch);
            }
            return;
        }
        try
        {
            await (args[0] == "example" ? Barn.Main() : Find(hutch));
        }
        catch (HutchException error)
        {
            Show(Kind(error), error.Message);
        }
    }

    static void Show(string name, params object?[] values) =>
        Console.WriteLine($"{name}: {string.Join(' ', values)}");

    static string Kind(Exception error) => error.GetType().Name.Replace("Exception", "");

    static async Task<Exception> Failure(Func<Task> action)
    {
        try
        {
            await action();
        }
        catch (Exception error)
        {
            return error;
        }
        throw new InvalidOperationException("it succeeded");
    }

    static async Task Find(HutchClient hutch) =>
        Show("found", (await hutch.RequestAsync("GET", "/v1/status"))["url"]);

    static async Task Runs(HutchClient hutch)
    {
        var ran = await hutch.RunAsync(
            "def main(snake_case): return {'snake_case': snake_case + open('in').read()}",
            new() { Arguments = new { snake_case = "é" }, Files = [new("in", "😀")] });
        Show("run", ran.Result?["snake_case"]);
        Dictionary<string, string> env = new() { ["A"] = "b" };
        ran = await hutch.RunAsync(
            "cat; echo $A; mkdir -p artifacts; printf hi > artifacts/a.txt",
            Bash with { Stdin = "in", Env = env, Network = Network.Off });
        Show("bash", ran.Stdout.Trim(), Encoding.UTF8.GetString(ran.Artifacts[0].Content));
        ran = await hutch.RunAsync(@"printf '\377'", Bash);
        Show("bytes", Convert.ToHexString(ran.StdoutBytes));
        ran = await hutch.RunAsync("1 / 0");
        Show("failed", ran.Error?.Type, Kind(await Failure(() => Task.Run(ran.Check))));
        ran = await hutch.RunAsync("sleep 60", Bash with { Limits = new() { TimeoutS = 0.05 } });
        Show("limit", ran.Status);
        var text = "";
        await hutch.RunAsync(
            "print('é' * 200000, end='')", new() { OnOutput = o => text += o.Text });
        Show("stream", text.Count(letter => letter == 'é'));
    }

    static async Task Cancelling(HutchClient hutch)
    {
        using var source = new CancellationTokenSource();
        var options =
            Bash with { Limits = new() { TimeoutS = 600 }, OnOutput = _ => source.Cancel() };
        var error = await Failure(() => hutch.RunAsync("echo; sleep 600", options, source.Token));
        while ((int)(await hutch.RequestAsync("GET", "/v1/status"))["running"]! > 0)
        {
            await Task.Delay(20);
        }
        Show("cancelled", error is OperationCanceledException);
    }

    static async Task<string> InSandbox(HutchClient hutch)
    {
        Dictionary<string, string> labels = new() { ["my_label"] = "a&b" };
        await using var box = await hutch.CreateSandboxAsync(new() { Labels = labels });
        Show("listed", (await hutch.ListSandboxesAsync(labels)).Single().Labels["my_label"]);
        Show("exec", (await box.ExecAsync(["printf", "%s", "$A; b"])).Stdout);
        await box.Session().RunAsync("cd /tmp; A=kept");
        Show("session", (await box.Session().RunAsync("printf $A$PWD")).Output);
        await box.Context().RunAsync("x = 41");
        Show("context", (await box.Context().RunAsync("x + 1")).Result);
        await box.Context().RestartAsync();
        Show("restarted", (await box.Context().RunAsync("x")).Error?.Type);
        await box.Files.WriteAsync(Name, new byte[3_000_000]);
        await box.Files.MoveAsync(Name, Name + "2");
        var entry = (await box.Files.ListAsync("a b")).Single();
        Show("files", entry.Name, (await box.Files.ReadAsync(Name + "2")).Length);
        await box.Files.RemoveAsync("a b", recursive: true);
        Show("removed", Kind(await Failure(() => box.Files.StatAsync("a b"))));
        var cat = await box.StartAsync(["cat"], new() { KeepStdin = true });
        await cat.WriteAsync("fed"u8.ToArray(), close: true);
        Show("process", (await cat.WaitAsync()).Stdout);
        Show("states", (await box.PauseAsync()).State, (await box.ResumeAsync()).State);
        return box.Id;
    }

    static async Task Sandboxes(HutchClient hutch)
    {
        var id = await InSandbox(hutch);
        Show("closed", ((ApiException)await Failure(() => hutch.Sandbox(id).InfoAsync())).Code);
        Show("name", Kind(await Failure(() => hutch.DeleteSnapshotAsync("../status"))));
        var impossible = Bash with { Limits = new() { MemoryMb = -1 } };
        Show("refused", Kind(await Failure(() => hutch.RunAsync("", impossible))));
    }

    static Order GetOrder(Lookup lookup) =>
        lookup.Number == 17
            ? new("Oslo", ["hay"])
            : throw new KeyNotFoundException("no such order");

    static async Task Plans(HutchClient hutch)
    {
        Feature[] features =
        [
            Feature.Invoke<Lookup, Order>("getOrder", "Finds an order", GetOrder),
            Feature.Synthesized<Order, Mood>("mood", "Judges an order"),
            Feature.CodeInterpreter(new() { Env = new Dictionary<string, string> { ["A"] = "b" } }),
        ];
        var model = new Model("own", Environment.GetEnvironmentVariable("MODEL_URL"), "own-key");
        await using var agent = new PlanAgent(model, features, hutch);
        List<PlanStep> steps = [];
        var answer = await agent.ExecutePlanAsync<Answer>("order 17", new() { OnStep = steps.Add });
        Show("features", answer.Result);
        steps.RemoveAll(step => step.Status != "ok");
        Show("steps", [.. steps.Select(step => step.FunctionName)]);
        var error = (PlanException)await Failure(() => agent.ExecutePlanAsync("order 18"));
        Show("thrown", error.Plan.Error?.Type, error.InnerException?.Message);
    }
}
