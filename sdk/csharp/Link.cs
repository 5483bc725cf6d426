using System.Net.ServerSentEvents;
using System.Text.RegularExpressions;

namespace Hutch;

internal delegate Task Listener(string name, JsonNode data);

/// <summary>A path on the server, and the ways to call it. A body is bytes or a JsonNode.</summary>
internal sealed record Link(Server Server, string Path)
{
    /// <summary>A name or id must not lead to another route.</summary>
    public Link Child(string collection, string name) =>
        Regex.IsMatch(name, @"^(?!\.\.?\z)[A-Za-z0-9_.-]+\z")
            ? this with { Path = $"{Path}/{collection}/{name}" }
            : throw Invalid(
                $"'{name}' cannot be a name or id; use letters, digits, '.', '_' and '-'");

    public async Task<byte[]> DownloadAsync(string rest, CancellationToken cancel)
    {
        var client = await Server.FindAsync().WaitAsync(cancel).ConfigureAwait(false);
        using var request = NewRequest("GET", Path + rest, null, "*/*");
        return await SendAsync(client, request, body => body.ReadAsByteArrayAsync(cancel), cancel)
            .ConfigureAwait(false);
    }

    public Task<JsonNode> CallAsync(
        string method, string rest, object? body, CancellationToken cancel) =>
        CallAsync<JsonNode>(method, rest, body, null, cancel);

    /// <summary>With a listener, the reply is the last of a stream of events.</summary>
    public async Task<T> CallAsync<T>(
        string method, string rest, object? body, Listener? listener, CancellationToken cancel)
    {
        var client = await Server.FindAsync().WaitAsync(cancel).ConfigureAwait(false);
        var reply = await CallAsync(client, method, Path + rest, body, listener, cancel)
            .ConfigureAwait(false);
        return reply is T json ? json : Json.Read<T>(reply);
    }

    public static async Task<JsonNode> CallAsync(
        HttpClient client,
        string method,
        string path,
        object? body = null,
        Listener? listener = null,
        CancellationToken cancel = default)
    {
        var accept = listener is null ? "application/json" : "text/event-stream";
        using var request = NewRequest(method, path, body, accept);
        Task<JsonNode> Read(HttpContent reply) =>
            listener is null ? ReadJsonAsync(reply, cancel) : FollowAsync(reply, listener, cancel);
        return await SendAsync(client, request, Read, cancel).ConfigureAwait(false);
    }

    private static InvalidRequestException Invalid(string message) =>
        new(400, "invalid_request", message);

    private static HttpRequestMessage NewRequest(
        string method, string path, object? body, string accept)
    {
        if (!Regex.IsMatch($"{method} {path}", @"^[A-Z]+ /(?!/)[!-~]*\z"))
        {
            throw Invalid("give a method like GET and an escaped path like /v1/status");
        }
        return new(HttpMethod.Parse(method), new Uri("." + path, UriKind.Relative))
        {
            Headers = { { "Accept", accept } },
            Content = body switch
            {
                JsonNode json => new StringContent(json.ToJsonString(), null, "application/json"),
                byte[] bytes => new ByteArrayContent(bytes),
                _ => null,
            },
        };
    }

    private static async Task<T> SendAsync<T>(
        HttpClient client,
        HttpRequestMessage request,
        Func<HttpContent, Task<T>> read,
        CancellationToken cancel)
    {
        try
        {
            using var reply = await client
                .SendAsync(request, HttpCompletionOption.ResponseHeadersRead, cancel)
                .ConfigureAwait(false);
            if (reply.IsSuccessStatusCode)
            {
                return await read(reply.Content).ConfigureAwait(false);
            }
            var refusal = await reply.Content.ReadAsByteArrayAsync(cancel).ConfigureAwait(false);
            throw ApiException.Of((int)reply.StatusCode, Json.Parse(refusal));
        }
        catch (Exception error) when (error is HttpRequestException or IOException
            || error is TaskCanceledException { InnerException: TimeoutException })
        {
            cancel.ThrowIfCancellationRequested();
            var where = client.BaseAddress?.Authority;
            throw new UnavailableException(
                $"cannot talk to the server at {where}: {error.Message}", error);
        }
    }

    private static async Task<JsonNode> ReadJsonAsync(HttpContent body, CancellationToken cancel)
    {
        var text = await body.ReadAsByteArrayAsync(cancel).ConfigureAwait(false);
        return text.Length == 0 ? new JsonObject() : Parse(text);
    }

    private static JsonObject Parse(ReadOnlySpan<byte> text) =>
        Json.Parse(text) as JsonObject ?? throw ApiException.Of(200, null);

    private static async Task<JsonNode> FollowAsync(
        HttpContent body, Listener listener, CancellationToken cancel)
    {
        var stream = await body.ReadAsStreamAsync(cancel).ConfigureAwait(false);
        var events = SseParser.Create(stream, (_, text) => Parse(text)).EnumerateAsync(cancel);
        await foreach (var item in events.ConfigureAwait(false))
        {
            if (item.EventType is "result" or "error")
            {
                return item.EventType == "result"
                    ? item.Data
                    : throw ApiException.Of(200, item.Data);
            }
            await listener(item.EventType, item.Data).ConfigureAwait(false);
        }
        throw new UnavailableException("the server ended the stream before its result");
    }
}
