namespace Hutch;

/// <summary>
/// Answers prompts with a model and some features. By default it has the server's model, one code
/// interpreter, and a client of its own.
/// </summary>
public sealed class PlanAgent(
    Model? model = null, IEnumerable<Feature>? features = null, HutchClient? client = null)
    : IAsyncDisposable
{
    private readonly HutchClient hutch = client ?? new();
    private readonly bool ownsClient = client is null;
    private readonly Feature[] offered = [.. features ?? []];

    /// <summary>Returns the last step's result, or throws <see cref="PlanException"/>.</summary>
    public Task<JsonNode?> ExecutePlanAsync(
        string prompt, PlanOptions? options = null, CancellationToken cancel = default) =>
        ExecutePlanAsync<JsonNode?>(prompt, options, cancel);

    /// <summary>Returns the last step's result as that type.</summary>
    public async Task<T> ExecutePlanAsync<T>(
        string prompt, PlanOptions? options = null, CancellationToken cancel = default)
    {
        var (plan, cause) = await FollowAsync(prompt, options, cancel).ConfigureAwait(false);
        try
        {
            return plan.Status == "ok"
                ? plan.Result.Deserialize<T>(Json.Caller)!
                : throw new PlanException(plan, cause);
        }
        catch (JsonException error)
        {
            throw new HutchException($"the plan's result is no {typeof(T).Name}", error);
        }
    }

    /// <summary>Returns the whole plan with its steps, however it ended.</summary>
    public async Task<Plan> RunPlanAsync(
        string prompt, PlanOptions? options = null, CancellationToken cancel = default) =>
        (await FollowAsync(prompt, options, cancel).ConfigureAwait(false)).Plan;

    public ValueTask DisposeAsync() => ownsClient ? hutch.DisposeAsync() : default;

    private async Task<(Plan Plan, Exception? Cause)> FollowAsync(
        string prompt, PlanOptions? options, CancellationToken cancel)
    {
        Exception? cause = null;
        var hearOutput = Output.Listen(options?.OnOutput);
        var described = offered.Select(feature => feature.Fields);
        var body =
            Json.Fields(options, ("prompt", prompt), ("model", model), ("features", described));
        var plan = await hutch.Link.CallAsync<Plan>("POST", "/v1/plans", body, Hear, cancel)
            .ConfigureAwait(false);
        return (plan, cause);

        async Task Hear(string name, JsonNode data)
        {
            if (name == "invoke")
            {
                cause = await InvokeAsync(data, cancel).ConfigureAwait(false);
            }
            else if (name == "step")
            {
                options?.OnStep?.Invoke(Json.Read<PlanStep>(data));
            }
            else if (hearOutput is not null)
            {
                await hearOutput(name, data).ConfigureAwait(false);
            }
        }
    }

    /// <summary>Returns what the function threw.</summary>
    private async Task<Exception?> InvokeAsync(JsonNode call, CancellationToken cancel)
    {
        try
        {
            var feature = offered.First(each => each.Name == $"{call["function_name"]}");
            var result = await feature.Function!(call["args"], cancel).ConfigureAwait(false);
            await AnswerAsync(call, new() { ["result"] = result }, cancel).ConfigureAwait(false);
            return null;
        }
        catch (Exception error) when (!cancel.IsCancellationRequested)
        {
            var why = $"{error.GetType().Name}: {error.Message}";
            await AnswerAsync(call, new() { ["error"] = why }, cancel).ConfigureAwait(false);
            return error;
        }
    }

    private async Task AnswerAsync(JsonNode call, JsonObject answer, CancellationToken cancel)
    {
        var step =
            hutch.Link.Child("v1/plans", $"{call["plan"]}").Child("steps", $"{call["step"]}");
        try
        {
            await step.CallAsync("POST", "/answer", answer, cancel).ConfigureAwait(false);
        }
        catch (ConflictException)
        {
            // The plan has ended meanwhile, and its result says why.
        }
    }
}
