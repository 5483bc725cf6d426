// What the server answers. Each member has the name and meaning of the API's field.

namespace Hutch;

public sealed record Failure(string Type, string Message, string? Traceback)
{
    public override string ToString() => $"{Type}: {Message}";
}

public sealed record Artifact(
    string Path, string MimeType, [property: JsonPropertyName("content_base64")] byte[] Content);

public sealed record RefusedHost(string Host, int? Port, string Reason, string? Fix);

public sealed record Usage(double WallMs, double? CpuMs, long? PeakMemoryKb);

/// <summary>Whatever the guest does is an outcome, not an exception, until it is checked.</summary>
public abstract record Outcome
{
    public required string Status { get; init; }
    public int ExitCode { get; init; }
    public Failure? Error { get; init; }
    public required Usage Usage { get; init; }
    public IReadOnlyList<RefusedHost> RefusedHosts { get; init; } = [];

    public bool Ok => Status == "ok";

    /// <summary>Throws <see cref="ExecutionException"/> unless it succeeded.</summary>
    public void Check()
    {
        if (!Ok)
        {
            throw new ExecutionException(this);
        }
    }
}

public record ExecResult : Outcome
{
    public string Stdout { get; init; } = "";
    public string Stderr { get; init; } = "";

    [JsonPropertyName("stdout_base64")]
    public byte[] StdoutBytes { get => field ?? Encoding.UTF8.GetBytes(Stdout); init; }
}

public sealed record RunResult : ExecResult
{
    /// <summary>What <c>main</c> returned.</summary>
    public JsonNode? Result { get; init; }
    public IReadOnlyList<Artifact> Artifacts { get; init; } = [];
}

public sealed record CellResult : ExecResult
{
    /// <summary>The last expression.</summary>
    public JsonNode? Result { get; init; }
    public IReadOnlyList<JsonObject> Displays { get; init; } = [];
    public bool StateLost { get; init; }
}

public sealed record SessionResult : Outcome
{
    public string Output { get; init; } = "";
    public bool ShellEnded { get; init; }
}

/// <summary>A piece of "stdout", "stderr", or a session's merged "output".</summary>
public sealed record Output(string Stream, string Text, byte[] Data)
{
    /// <summary>Null if nothing is to be streamed.</summary>
    internal static Listener? Listen(Action<Output>? onOutput, Action<JsonObject>? onDisplay = null)
    {
        return onOutput is null && onDisplay is null ? null : Hear;

        Task Hear(string name, JsonNode data)
        {
            if (name is "stdout" or "stderr" or "output")
            {
                var text = Json.Read<string>(data["text"]);
                var exact = data["base64"] is { } bytes ? Json.Read<byte[]>(bytes) : null;
                onOutput?.Invoke(new(name, text, exact ?? Encoding.UTF8.GetBytes(text)));
            }
            else if (name == "display")
            {
                onDisplay?.Invoke(Json.Read<JsonObject>(data["bundle"]));
            }
            return Task.CompletedTask;
        }
    }
}

public sealed record SandboxInfo(
    string Id,
    string State,
    string Environment,
    IReadOnlyDictionary<string, string> Labels,
    DateTimeOffset CreatedAt,
    DateTimeOffset? ExpiresAt);

public sealed record Snapshot(string Id, string? Name);

public sealed record PortLink(string Url, string BrowserUrl, string Token);

public sealed record FileEntry(
    string Path, string Name, string Type, long Size, string Mode, string ModifiedAt);

/// <summary>An attempt that failed, and that the model then corrected.</summary>
public sealed record Repair(string Code, Failure Error);

public sealed record PlanStep(
    int Id,
    string? Thought,
    string FunctionName,
    string Status,
    JsonObject Args,
    JsonNode? Result,
    Failure? Error,
    string? Code,
    string Stdout,
    string Stderr,
    IReadOnlyList<Artifact> Artifacts,
    IReadOnlyList<Repair> Repairs);

public sealed record Plan(
    string Id, string Status, JsonNode? Result, Failure? Error, IReadOnlyList<PlanStep> Steps);
