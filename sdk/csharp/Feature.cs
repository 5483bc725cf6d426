namespace Hutch;

public sealed record CodeInterpreterOptions : GuestOptions
{
    /// <summary>In place of pythonSandbox.</summary>
    public string? Name { get; init; }

    /// <summary>Added to what the model is told, such as which packages are installed.</summary>
    public string? Description { get; init; }
}

/// <summary>Something that a plan may call. Schemas come from the type arguments.</summary>
public sealed class Feature
{
    private Feature(JsonObject fields) => Fields = fields;

    internal JsonObject Fields { get; }

    internal string? Name { get; private init; }

    internal Func<JsonNode?, CancellationToken, Task<JsonNode?>>? Function { get; private init; }

    /// <summary>Runs the model's Python. The network is off unless it is given.</summary>
    public static Feature CodeInterpreter(CodeInterpreterOptions? options = null) =>
        new(Json.Fields(options, ("type", "code_interpreter")));

    /// <summary>A function that the model plays. Its reply is checked against the type.</summary>
    public static Feature Synthesized<TArgs, TResult>(string name, string description) =>
        new(Describe<TArgs, TResult>("synthesized", name, description));

    /// <summary>A function of yours.</summary>
    public static Feature Invoke<TArgs, TResult>(
        string name, string description, Func<TArgs, TResult> function) =>
        Invoke<TArgs, TResult>(name, description, (args, _) => Task.FromResult(function(args)));

    /// <summary>An asynchronous function of yours.</summary>
    public static Feature Invoke<TArgs, TResult>(
        string name, string description, Func<TArgs, Task<TResult>> function) =>
        Invoke<TArgs, TResult>(name, description, (args, _) => function(args));

    /// <summary>An asynchronous function of yours, which is cancelled with the plan.</summary>
    public static Feature Invoke<TArgs, TResult>(
        string name, string description, Func<TArgs, CancellationToken, Task<TResult>> function) =>
        new(Describe<TArgs, TResult>("invoke", name, description))
        {
            Name = name,
            Function = async (json, cancel) =>
            {
                var args = json.Deserialize<TArgs>(Json.Caller)!;
                var result = await function(args, cancel).ConfigureAwait(false);
                return JsonSerializer.SerializeToNode(result, Json.Caller);
            },
        };

    private static JsonObject Describe<TArgs, TResult>(
        string type, string name, string description) =>
        new()
        {
            ["type"] = type,
            ["name"] = name,
            ["description"] = description,
            ["args"] = Json.SchemaOf<TArgs>(),
            ["return_type"] = Json.SchemaOf<TResult>(),
        };
}
