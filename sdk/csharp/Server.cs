using System.ComponentModel;
using System.Diagnostics;
using System.Net.Sockets;

namespace Hutch;

/// <summary>Finds the server, or starts a private one.</summary>
internal sealed class Server(string? givenUrl, string? givenKey) : IAsyncDisposable
{
    private const string NotInstalled =
        "no Hutch server is up, and `hutch` is not installed. Run `make` in a checkout of Hutch, "
        + "then add its build folder to PATH or set HUTCH_BINARY to build/hutch; "
        + "or set HUTCH_URL to a server";

    private static readonly TimeSpan StartTimeout = TimeSpan.FromSeconds(120);
    private static readonly TimeSpan StopTimeout = TimeSpan.FromSeconds(30);

    private readonly string? url = givenUrl ?? Variable("HUTCH_URL");
    private readonly string? key = givenKey ?? Variable("HUTCH_API_KEY");
    private readonly Lock guard = new();
    private Task<HttpClient>? found;
    private Process? started;
    private bool closed;

    public Task<HttpClient> FindAsync()
    {
        lock (guard)
        {
            return closed
                ? throw new HutchException("the client is closed")
                : found = found is null or { IsFaulted: true } ? Task.Run(ChooseAsync) : found;
        }
    }

    public async ValueTask DisposeAsync()
    {
        lock (guard)
        {
            closed = true;
        }
        if (found is not null)
        {
            await ((Task)found).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
            (found.IsCompletedSuccessfully ? found.Result : null)?.Dispose();
        }
        await StopPrivateAsync().ConfigureAwait(false);
    }

    private static string? Variable(string name) =>
        Environment.GetEnvironmentVariable(name)?.Trim() is { Length: > 0 } value ? value : null;

    private static HttpClient? FindLocal()
    {
        var data = Variable("XDG_DATA_HOME") is ['/', ..] given
            ? given
            : Environment.GetFolderPath(Environment.SpecialFolder.UserProfile) + "/.local/share";
        var path = Path.GetFullPath($"{Variable("HUTCH_DATA_DIR") ?? $"{data}/hutch"}/hutch.sock");
        try
        {
            Address.Connect(path).Dispose();
            return Address.OfSocket(path);
        }
        catch (SocketException)
        {
            return null;
        }
    }

    private static async Task<bool> ServesUrlAsync(HttpClient local, string url)
    {
        var status = await Link.CallAsync(local, "GET", "/v1/status").ConfigureAwait(false);
        var own = Json.Read<string>(status["url"]);
        var port = own[(own.LastIndexOf(':') + 1)..];
        string[] names = [own, $"http://localhost:{port}", $"http://127.0.0.1:{port}"];
        return names.Contains(url.TrimEnd('/'));
    }

    /// <summary>The stored key is never read, so a squatter on the port cannot get it.</summary>
    private async Task<HttpClient> ChooseAsync()
    {
        var local = OperatingSystem.IsLinux() && (url is null || key is null) ? FindLocal() : null;
        if (url is null)
        {
            return local ?? await StartPrivateAsync().ConfigureAwait(false);
        }
        if (local is not null && await ServesUrlAsync(local, url).ConfigureAwait(false))
        {
            return local;
        }
        local?.Dispose();
        return Address.OfUrl(url, key);
    }

    private async Task<HttpClient> StartPrivateAsync()
    {
        var process = started = Spawn();
        using (var impatience = new CancellationTokenSource(StartTimeout))
        using (impatience.Token.Register(process.Kill))
        {
            if (await process.StandardOutput.ReadLineAsync().ConfigureAwait(false) is { } path)
            {
                return Address.OfSocket(path);
            }
        }
        var why = await process.StandardError.ReadToEndAsync().ConfigureAwait(false);
        await StopPrivateAsync().ConfigureAwait(false);
        throw new UnavailableException($"a private server did not start: {why.Trim()}");
    }

    private static Process Spawn()
    {
        // Process.Start would look in the current folder before PATH.
        var name = Variable("HUTCH_BINARY") ?? "hutch";
        var binary = (name.Contains('/') ? "" : Variable("PATH") ?? "").Split(':')
            .Select(folder => Path.GetFullPath(Path.Combine(folder, name)))
            .FirstOrDefault(File.Exists) ?? throw new NotInstalledException(NotInstalled);
        try
        {
            return Process.Start(new ProcessStartInfo(binary, ["serve", "--private"])
            {
                RedirectStandardInput = true,
                RedirectStandardOutput = true,
                RedirectStandardError = true,
            })!;
        }
        catch (Win32Exception error)
        {
            throw new UnavailableException($"cannot start {binary}: {error.Message}", error);
        }
    }

    private async Task StopPrivateAsync()
    {
        using var process = Interlocked.Exchange(ref started, null);
        if (process is not null)
        {
            using var impatience = new CancellationTokenSource(StopTimeout);
            using var killer = impatience.Token.Register(process.Kill);
            process.StandardInput.Close();
            await process.WaitForExitAsync().ConfigureAwait(false);
        }
    }
}
