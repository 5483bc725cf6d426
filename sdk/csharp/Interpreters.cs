namespace Hutch;

/// <summary>What sessions and contexts have in common.</summary>
public abstract class Interpreter
{
    private protected Interpreter(Link link) => Link = link;

    private protected Link Link { get; }

    /// <summary>Stops what is running, and keeps the state.</summary>
    public Task InterruptAsync(CancellationToken cancel = default) =>
        Link.CallAsync("POST", "/interrupt", null, cancel);

    public Task DeleteAsync(CancellationToken cancel = default) =>
        Link.CallAsync("DELETE", "", null, cancel);
}

/// <summary>A bash that keeps its folder, variables and jobs between commands.</summary>
public sealed class Session : Interpreter
{
    internal Session(Link link)
        : base(link)
    {
    }

    public Task<SessionResult> RunAsync(
        string command, CommandOptions? options = null, CancellationToken cancel = default)
    {
        var body = Json.Fields(options, ("command", command));
        var listener = Output.Listen(options?.OnOutput);
        return Link.CallAsync<SessionResult>("POST", "/run", body, listener, cancel);
    }
}

/// <summary>An interpreter that keeps its variables between cells.</summary>
public sealed class Context : Interpreter
{
    private readonly string? language;

    internal Context(Link link, string? language)
        : base(link) => this.language = language;

    public Task<CellResult> RunAsync(
        string code, CellOptions? options = null, CancellationToken cancel = default)
    {
        var body = Json.Fields(options, ("code", code), ("language", language));
        var listener = Output.Listen(options?.OnOutput, options?.OnDisplay);
        return Link.CallAsync<CellResult>("POST", "/run", body, listener, cancel);
    }

    /// <summary>Forgets every variable.</summary>
    public Task RestartAsync(CancellationToken cancel = default) =>
        Link.CallAsync("POST", "/restart", null, cancel);
}
