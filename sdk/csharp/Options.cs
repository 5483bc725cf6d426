// The options of requests. Each has the name and meaning of the API's field.

namespace Hutch;

public sealed record Limits
{
    public double? TimeoutS { get; init; }
    public double? CpuS { get; init; }
    public int? MemoryMb { get; init; }
    public int? Processes { get; init; }
    public int? DiskMb { get; init; }
    public int? OpenFiles { get; init; }
    public int? OutputKb { get; init; }
}

public sealed record InputFile(
    string Path, [property: JsonPropertyName("content_base64")] byte[] Content)
{
    public InputFile(string path, string text)
        : this(path, Encoding.UTF8.GetBytes(text))
    {
    }
}

/// <summary>What a guest may connect to, within the server's policy.</summary>
public sealed class Network
{
    private Network(object policy) => Policy = policy;

    public static Network Off { get; } = new("off");

    public static Network Public { get; } = new("public");

    internal object Policy { get; }

    public static Network Only(params string[] hosts) => new(hosts);
}

/// <summary>What runs, sandboxes and code interpreters have in common.</summary>
public abstract record GuestOptions
{
    public IReadOnlyList<InputFile>? Files { get; init; }
    public IReadOnlyDictionary<string, string>? Env { get; init; }
    public string? Environment { get; init; }
    public string? Isolation { get; init; }
    public Limits? Limits { get; init; }

    [JsonIgnore]
    public Network? Network { get; init; }

    [JsonInclude]
    [JsonPropertyName("network")]
    internal object? NetworkPolicy => Network?.Policy;
}

public sealed record RunOptions : GuestOptions
{
    public string Language { get; init; } = "python";
    public string? Stdin { get; init; }
    public IReadOnlyDictionary<string, string>? Outputs { get; init; }

    /// <summary>Calls <c>main</c> with the members of this object or dictionary.</summary>
    [JsonIgnore]
    public object? Arguments { get; init; }

    [JsonIgnore]
    public Action<Output>? OnOutput { get; init; }
}

public sealed record SandboxOptions : GuestOptions
{
    public double? TtlS { get; init; }
    public double? IdleS { get; init; }
    public string? OnExpiry { get; init; }
    public IReadOnlyDictionary<string, string>? Labels { get; init; }
    public string? Cwd { get; init; }
    public string? Snapshot { get; init; }
}

public record CommandOptions
{
    public double? TimeoutS { get; init; }
    public int? OutputKb { get; init; }

    /// <summary>Streams the output, which the result then does not repeat.</summary>
    [JsonIgnore]
    public Action<Output>? OnOutput { get; init; }
}

public sealed record ExecOptions : CommandOptions
{
    public string? Cwd { get; init; }
    public IReadOnlyDictionary<string, string>? Env { get; init; }
    public string? User { get; init; }
    public string? Stdin { get; init; }
    public bool? KeepStdin { get; init; }
}

public sealed record CellOptions : CommandOptions
{
    /// <summary>Streams plots and tables, each as an object keyed by MIME type.</summary>
    [JsonIgnore]
    public Action<JsonObject>? OnDisplay { get; init; }
}

public sealed record PlanOptions
{
    public Model? PlanningModel { get; init; }
    public int? Retries { get; init; }
    public double? TimeoutS { get; init; }

    /// <summary>Hears each step begin and end.</summary>
    [JsonIgnore]
    public Action<PlanStep>? OnStep { get; init; }

    [JsonIgnore]
    public Action<Output>? OnOutput { get; init; }
}

/// <summary>An OpenAI-compatible model. With no URL, it is at the server's.</summary>
public sealed record Model(string? Name = null, string? Url = null, string? Key = null)
{
    /// <summary>Leaves out the key.</summary>
    public override string ToString() => $"Model {{ Name = {Name}, Url = {Url} }}";
}
