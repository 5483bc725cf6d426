namespace Hutch;

/// <summary>A program in the background.</summary>
public sealed class SandboxProcess
{
    private readonly Link link;
    private readonly Listener? listener;

    internal SandboxProcess(Link sandbox, int pid, Listener? listener)
    {
        link = sandbox.Child("processes", $"{pid}");
        this.listener = listener;
        Pid = pid;
    }

    public int Pid { get; }

    /// <summary>Waits for its end, and streams to the OnOutput that it was started with.</summary>
    public Task<ExecResult> WaitAsync(CancellationToken cancel = default) =>
        link.CallAsync<ExecResult>("GET", "/output", null, listener, cancel);

    /// <summary>Sends input to one that was started with KeepStdin.</summary>
    public Task WriteAsync(byte[] data, bool close = false, CancellationToken cancel = default) =>
        link.CallAsync("POST", close ? "/stdin?close=true" : "/stdin", data, cancel);

    public Task SignalAsync(string name = "SIGTERM", CancellationToken cancel = default) =>
        link.CallAsync("POST", "/signal", new JsonObject { ["signal"] = name }, cancel);
}
