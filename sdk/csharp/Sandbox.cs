namespace Hutch;

/// <summary>A long-lived sandbox. Disposing deletes it, if this client created it.</summary>
public sealed class Sandbox : IAsyncDisposable
{
    private readonly Link link;
    private bool owned;

    internal Sandbox(Link root, string id, bool owned)
    {
        link = root.Child("v1/sandboxes", id);
        this.owned = owned;
        Id = id;
        Files = new(link);
    }

    public string Id { get; }

    public SandboxFiles Files { get; }

    /// <summary>Runs a program with its arguments, and no shell.</summary>
    public Task<ExecResult> ExecAsync(
        IEnumerable<string> command,
        ExecOptions? options = null,
        CancellationToken cancel = default)
    {
        var body = Json.Fields(options, ("command", command));
        var listener = Output.Listen(options?.OnOutput);
        return link.CallAsync<ExecResult>("POST", "/exec", body, listener, cancel);
    }

    /// <summary>Starts a program in the background.</summary>
    public async Task<SandboxProcess> StartAsync(
        IEnumerable<string> command,
        ExecOptions? options = null,
        CancellationToken cancel = default)
    {
        var body = Json.Fields(options, ("command", command), ("background", true));
        var started = await link.CallAsync("POST", "/exec", body, cancel).ConfigureAwait(false);
        return new(link, Json.Read<int>(started["pid"]), Output.Listen(options?.OnOutput));
    }

    /// <summary>The session of that name. Its first command creates it.</summary>
    public Session Session(string name = "main") => new(link.Child("sessions", name));

    /// <summary>The context of that name. Its first cell creates it; Python by default.</summary>
    public Context Context(string name = "main", string? language = null) =>
        new(link.Child("contexts", name), language);

    public Task<SandboxInfo> InfoAsync(CancellationToken cancel = default) =>
        link.CallAsync<SandboxInfo>("GET", "", null, null, cancel);

    /// <summary>Lets it live that long from now.</summary>
    public Task<SandboxInfo> ExtendAsync(TimeSpan ttl, CancellationToken cancel = default) =>
        ChangeAsync("/extend", new() { ["ttl_s"] = ttl.TotalSeconds }, cancel);

    public Task<SandboxInfo> PauseAsync(CancellationToken cancel = default) =>
        ChangeAsync("/pause", null, cancel);

    /// <summary>Continues it if it is paused, and starts it if it is stopped.</summary>
    public Task<SandboxInfo> ResumeAsync(CancellationToken cancel = default) =>
        ChangeAsync("/resume", null, cancel);

    /// <summary>Ends its processes, and keeps its files.</summary>
    public Task<SandboxInfo> StopAsync(CancellationToken cancel = default) =>
        ChangeAsync("/stop", null, cancel);

    public Task<Snapshot> SnapshotAsync(string? name = null, CancellationToken cancel = default) =>
        link.CallAsync<Snapshot>(
            "POST", "/snapshots", Json.Fields(null, ("name", name)), null, cancel);

    /// <summary>The address of a server that listens in it.</summary>
    public Task<PortLink> PortAsync(int port, CancellationToken cancel = default) =>
        link.CallAsync<PortLink>("GET", $"/ports/{port}", null, null, cancel);

    public async Task DeleteAsync(CancellationToken cancel = default)
    {
        await link.CallAsync("DELETE", "", null, cancel).ConfigureAwait(false);
        owned = false;
    }

    public async ValueTask DisposeAsync()
    {
        try
        {
            await (owned ? DeleteAsync() : Task.CompletedTask).ConfigureAwait(false);
        }
        catch (NotFoundException)
        {
            owned = false;
        }
    }

    private Task<SandboxInfo> ChangeAsync(
        string action, JsonObject? body, CancellationToken cancel) =>
        link.CallAsync<SandboxInfo>("POST", action, body, null, cancel);
}
