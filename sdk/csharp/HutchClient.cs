namespace Hutch;

/// <summary>
/// The client. It uses <paramref name="url"/> or HUTCH_URL, then this user's local server, and
/// then a private one, which disposing stops. Cancelling a call cancels its work on the server.
/// </summary>
public sealed class HutchClient(string? url = null, string? apiKey = null) : IAsyncDisposable
{
    internal Link Link { get; } = new(new Server(url, apiKey), "");

    /// <summary>Runs code in a fresh sandbox. It is Python by default.</summary>
    public Task<RunResult> RunAsync(
        string code, RunOptions? options = null, CancellationToken cancel = default)
    {
        options ??= new();
        var body = Json.Fields(options, ("code", code));
        body["arguments"] = JsonSerializer.SerializeToNode(options.Arguments, Json.Caller);
        var listener = Output.Listen(options.OnOutput);
        return Link.CallAsync<RunResult>("POST", "/v1/run", body, listener, cancel);
    }

    /// <summary>Makes a sandbox, which disposing deletes.</summary>
    public async Task<Sandbox> CreateSandboxAsync(
        SandboxOptions? options = null, CancellationToken cancel = default)
    {
        var made = await Link.CallAsync("POST", "/v1/sandboxes", Json.Fields(options), cancel)
            .ConfigureAwait(false);
        return new(Link, Json.Read<string>(made["id"]), owned: true);
    }

    /// <summary>A sandbox that exists already. Disposing this handle leaves it alone.</summary>
    public Sandbox Sandbox(string id) => new(Link, id, owned: false);

    /// <summary>Those that have all these labels, newest first.</summary>
    public async Task<IReadOnlyList<SandboxInfo>> ListSandboxesAsync(
        IReadOnlyDictionary<string, string>? labels = null, CancellationToken cancel = default)
    {
        var filters =
            labels?.Select(pair => $"label={Uri.EscapeDataString($"{pair.Key}={pair.Value}")}");
        List<SandboxInfo> found = [];
        string[] after = [];
        while (true)
        {
            var route = "/v1/sandboxes?" + string.Join('&', after.Concat(filters ?? []));
            var page = await Link.CallAsync("GET", route, null, cancel).ConfigureAwait(false);
            found.AddRange(Json.Read<SandboxInfo[]>(page["sandboxes"]));
            if (page["next"] is not { } next)
            {
                return found;
            }
            after = [$"after={Uri.EscapeDataString(next.ToString())}"];
        }
    }

    public Task DeleteSnapshotAsync(string idOrName, CancellationToken cancel = default) =>
        Link.Child("v1/snapshots", idOrName).CallAsync("DELETE", "", null, cancel);

    /// <summary>Calls any route of the API that answers with JSON.</summary>
    public Task<JsonNode> RequestAsync(
        string method, string path, JsonNode? body = null, CancellationToken cancel = default) =>
        Link.CallAsync(method, path, body, cancel);

    public ValueTask DisposeAsync() => Link.Server.DisposeAsync();
}
