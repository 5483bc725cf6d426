package dev.hutch.kotlin

import com.fasterxml.jackson.databind.JsonNode
import dev.hutch.RunOptions
import dev.hutch.RunResult
import dev.hutch.SandboxInfo
import dev.hutch.SandboxOptions

/**
 * The client. It uses [url] or HUTCH_URL, then this user's local server, and then a private one,
 * which closing stops. Cancelling a call cancels its work on the server.
 */
public class Hutch(
    url: String? = null,
    apiKey: String? = null,
) : AutoCloseable {
    internal val java = dev.hutch.Hutch(url, apiKey)

    /** Runs code in a fresh sandbox. It is Python unless the options say otherwise. */
    public suspend fun run(
        code: String,
        options: RunOptions.() -> Unit = {},
    ): RunResult = await { java.run(code, RunOptions().apply(options)) }

    /** Makes a sandbox, which closing deletes. */
    public suspend fun createSandbox(options: SandboxOptions.() -> Unit = {}): Sandbox {
        var made: dev.hutch.Sandbox? = null
        return runCatching { await { made = java.createSandbox(SandboxOptions().apply(options)) } }
            .onFailure { made?.close() }
            .map { Sandbox(checkNotNull(made)) }
            .getOrThrow()
    }

    /** A sandbox that exists already. Closing this handle leaves it alone. */
    public fun sandbox(id: String): Sandbox = Sandbox(java.sandbox(id))

    /** Those that have all these labels, newest first. */
    public suspend fun listSandboxes(labels: Map<String, String> = emptyMap()): List<SandboxInfo> =
        await { java.listSandboxes(labels) }

    public suspend fun deleteSnapshot(idOrName: String): Unit =
        await { java.deleteSnapshot(idOrName) }

    /** Calls any route of the API that answers with JSON. */
    public suspend fun request(
        method: String,
        path: String,
        body: Any? = null,
    ): JsonNode = await { java.request(method, path, body) }

    override fun close(): Unit = java.close()
}
