package dev.hutch.kotlin

import dev.hutch.CellOptions
import dev.hutch.CellResult
import dev.hutch.CommandOptions
import dev.hutch.ExecOptions
import dev.hutch.ExecResult
import dev.hutch.FileEntry
import dev.hutch.PortLink
import dev.hutch.SandboxInfo
import dev.hutch.SessionResult
import kotlin.time.Duration
import kotlin.time.toJavaDuration

/** A long-lived sandbox. Closing deletes it, if it came from [Hutch.createSandbox]. */
public class Sandbox internal constructor(
    private val java: dev.hutch.Sandbox,
) : AutoCloseable {
    public val id: String = java.id()
    public val files: SandboxFiles = SandboxFiles(java.files())

    /** Runs a program with its arguments, and no shell. */
    public suspend fun exec(
        vararg command: String,
        options: ExecOptions.() -> Unit = {},
    ): ExecResult = await { java.exec(command.asList(), ExecOptions().apply(options)) }

    /** Starts a program in the background. */
    public suspend fun start(
        vararg command: String,
        options: ExecOptions.() -> Unit = {},
    ): SandboxProcess =
        await { SandboxProcess(java.start(command.asList(), ExecOptions().apply(options))) }

    /** The session of that name. Its first command creates it. */
    public fun session(name: String = "main"): Session = Session(java.session(name))

    /** The context of that name. Its first cell creates it, for Python by default. */
    public fun context(
        name: String = "main",
        language: String? = null,
    ): Context = Context(java.context(name, language))

    public suspend fun info(): SandboxInfo = await(java::info)

    /** Lets it live that long from now. */
    public suspend fun extend(ttl: Duration): SandboxInfo =
        await { java.extend(ttl.toJavaDuration()) }

    public suspend fun pause(): SandboxInfo = await(java::pause)

    /** Continues it if it is paused, and starts it if it is stopped. */
    public suspend fun resume(): SandboxInfo = await(java::resume)

    /** Ends its processes, and keeps its files. */
    public suspend fun stop(): SandboxInfo = await(java::stop)

    /** Copies its files, and returns the snapshot's id. */
    public suspend fun snapshot(name: String? = null): String = await { java.snapshot(name) }

    /** The address of a server that listens in it. */
    public suspend fun port(port: Int): PortLink = await { java.port(port) }

    public suspend fun delete(): Unit = await(java::delete)

    override fun close(): Unit = java.close()
}

/** A sandbox's files. Relative paths start from its folder, which is usually /workspace. */
public class SandboxFiles internal constructor(
    private val java: dev.hutch.SandboxFiles,
) {
    public suspend fun read(path: String): ByteArray = await { java.read(path) }

    public suspend fun readText(path: String): String = await { java.readText(path) }

    /** Makes missing folders. A write that fails leaves the old file whole. */
    public suspend fun write(
        path: String,
        content: ByteArray,
    ): FileEntry = await { java.write(path, content) }

    public suspend fun write(
        path: String,
        content: String,
    ): FileEntry = write(path, content.encodeToByteArray())

    public suspend fun stat(path: String): FileEntry = await { java.stat(path) }

    public suspend fun list(path: String = "."): List<FileEntry> = await { java.list(path) }

    public suspend fun mkdir(path: String): FileEntry = await { java.mkdir(path) }

    public suspend fun move(
        path: String,
        to: String,
    ): FileEntry = await { java.move(path, to) }

    public suspend fun remove(
        path: String,
        recursive: Boolean = false,
    ): Unit = await { java.remove(path, recursive) }
}

/** A program in the background. */
public class SandboxProcess internal constructor(
    private val java: dev.hutch.SandboxProcess,
) {
    public val pid: Int = java.pid()

    public suspend fun waitFor(): ExecResult = await(java::waitFor)

    /** Sends input to one that was started with `keepStdin()`. */
    public suspend fun write(
        data: ByteArray,
        close: Boolean = false,
    ): Unit = await { java.write(data, close) }

    public suspend fun signal(name: String = "SIGTERM"): Unit = await { java.signal(name) }
}

/** A bash that keeps its folder, variables and jobs between commands. */
public class Session internal constructor(
    private val java: dev.hutch.Session,
) {
    public suspend fun run(
        command: String,
        options: CommandOptions.() -> Unit = {},
    ): SessionResult = await { java.run(command, CommandOptions().apply(options)) }

    /** Stops what is running, and keeps the state. */
    public suspend fun interrupt(): Unit = await(java::interrupt)

    public suspend fun delete(): Unit = await(java::delete)
}

/** An interpreter that keeps its variables between cells. */
public class Context internal constructor(
    private val java: dev.hutch.Context,
) {
    /** Runs a cell. Its `result` is the last expression. */
    public suspend fun run(
        code: String,
        options: CellOptions.() -> Unit = {},
    ): CellResult = await { java.run(code, CellOptions().apply(options)) }

    /** Stops what is running, and keeps the state. */
    public suspend fun interrupt(): Unit = await(java::interrupt)

    /** Forgets every variable. */
    public suspend fun restart(): Unit = await(java::restart)

    public suspend fun delete(): Unit = await(java::delete)
}
