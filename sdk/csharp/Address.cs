using System.Net.Sockets;
using System.Runtime.InteropServices;
using System.Text.RegularExpressions;

namespace Hutch;

/// <summary>The ways to reach a server: its Unix socket, which needs no key, or a URL.</summary>
internal static class Address
{
    private const int MaxSocketPath = 100;
    private const int SolSocket = 1;
    private const int SoPeerCred = 17;

    public static HttpClient OfSocket(string path)
    {
        var handler = NewHandler();
        handler.ConnectCallback = (_, _) => new(new NetworkStream(Connect(path), ownsSocket: true));
        return NewClient(handler, new Uri("http://localhost/"));
    }

    public static HttpClient OfUrl(string url, string? key)
    {
        if (key is not null && !Regex.IsMatch(key, @"^[ -~]+\z"))
        {
            throw new HutchException("the API key has characters that no key has");
        }
        if (!Regex.IsMatch(url, @"^https?://[^@?#\s]+\z")
            || !Uri.TryCreate(url.TrimEnd('/') + "/", UriKind.Absolute, out var parsed))
        {
            throw new HutchException("the server's URL must be like http://127.0.0.1:9385");
        }
        var client = NewClient(NewHandler(), parsed);
        client.DefaultRequestHeaders.Authorization = key is null ? null : new("Bearer", key);
        return client;
    }

    /// <summary>Connects only to a server that this user started.</summary>
    public static Socket Connect(string path)
    {
        var socket = new Socket(AddressFamily.Unix, SocketType.Stream, ProtocolType.Unspecified);
        DirectoryInfo? detour = null;
        try
        {
            if (Encoding.UTF8.GetByteCount(path) > MaxSocketPath)
            {
                // A socket's address is short, so a long path goes by way of a link.
                detour = Directory.CreateTempSubdirectory("hutch");
                path = File.CreateSymbolicLink(Path.Join(detour.FullName, "s"), path).FullName;
            }
            socket.Connect(new UnixDomainSocketEndPoint(path));
            Span<byte> peer = stackalloc byte[12];
            socket.GetRawSocketOption(SolSocket, SoPeerCred, peer);
            return BitConverter.ToUInt32(peer[4..]) == EffectiveUser()
                ? socket
                : throw new SocketException((int)SocketError.AccessDenied);
        }
        catch
        {
            socket.Dispose();
            throw;
        }
        finally
        {
            detour?.Delete(recursive: true);
        }
    }

    [DllImport("libc", EntryPoint = "geteuid")]
    private static extern uint EffectiveUser();

    private static SocketsHttpHandler NewHandler() => new()
    {
        UseProxy = false,
        AllowAutoRedirect = false,
        ConnectTimeout = TimeSpan.FromSeconds(30),
        PooledConnectionIdleTimeout = TimeSpan.FromSeconds(5),
        // Leaving a stream early must hang up at once, since that cancels the work.
        MaxResponseDrainSize = 0,
        ResponseDrainTimeout = TimeSpan.Zero,
    };

    private static HttpClient NewClient(SocketsHttpHandler handler, Uri root) =>
        new(handler) { BaseAddress = root, Timeout = Timeout.InfiniteTimeSpan };
}
