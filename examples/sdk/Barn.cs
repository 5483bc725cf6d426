using Hutch;

static class Barn
{
    public static async Task Main()
    {
        await using var agent = new PlanAgent();
        var question = "A barn holds rabbits and chickens: 150 heads, 396 legs. How many chickens?";
        Console.WriteLine((await agent.ExecutePlanAsync(question))?["result"]);

        await using var hutch = new HutchClient();
        await using var sandbox = await hutch.CreateSandboxAsync();
        await sandbox.Files.WriteAsync("heads.txt", "150");
        var cell = await sandbox.Context().RunAsync("int(open('heads.txt').read()) - 102");
        Console.WriteLine(cell.Result);
    }
}
