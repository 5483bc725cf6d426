namespace Hutch;

/// <summary>A sandbox's files. Relative paths start from its folder, usually /workspace.</summary>
public sealed class SandboxFiles
{
    private readonly Link link;

    internal SandboxFiles(Link link) => this.link = link;

    public Task<byte[]> ReadAsync(string path, CancellationToken cancel = default) =>
        link.DownloadAsync(Route("", path), cancel);

    public async Task<string> ReadTextAsync(string path, CancellationToken cancel = default) =>
        Encoding.UTF8.GetString(await ReadAsync(path, cancel).ConfigureAwait(false));

    /// <summary>Makes missing folders. A write that fails leaves the old file whole.</summary>
    public Task<FileEntry> WriteAsync(
        string path, byte[] content, CancellationToken cancel = default) =>
        link.CallAsync<FileEntry>("PUT", Route("", path), content, null, cancel);

    public Task<FileEntry> WriteAsync(
        string path, string text, CancellationToken cancel = default) =>
        WriteAsync(path, Encoding.UTF8.GetBytes(text), cancel);

    public Task<FileEntry> StatAsync(string path, CancellationToken cancel = default) =>
        EntryAsync("GET", Route("/stat", path), cancel);

    public async Task<IReadOnlyList<FileEntry>> ListAsync(
        string path = ".", CancellationToken cancel = default)
    {
        var reply = await link.CallAsync("GET", Route("/list", path), null, cancel)
            .ConfigureAwait(false);
        return Json.Read<FileEntry[]>(reply["entries"]);
    }

    public Task<FileEntry> MkdirAsync(string path, CancellationToken cancel = default) =>
        EntryAsync("POST", Route("/mkdir", path), cancel);

    public Task<FileEntry> MoveAsync(string path, string to, CancellationToken cancel = default) =>
        EntryAsync("POST", $"{Route("/move", path)}&to={Uri.EscapeDataString(to)}", cancel);

    public Task RemoveAsync(
        string path, bool recursive = false, CancellationToken cancel = default) =>
        link.CallAsync(
            "DELETE", Route("", path) + (recursive ? "&recursive=true" : ""), null, cancel);

    private static string Route(string action, string path) =>
        $"/files{action}?path={Uri.EscapeDataString(path)}";

    private Task<FileEntry> EntryAsync(string method, string route, CancellationToken cancel) =>
        link.CallAsync<FileEntry>(method, route, null, null, cancel);
}
