package dev.hutch.kotlin

import dev.hutch.HutchException
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.currentCoroutineContext
import kotlinx.coroutines.ensureActive
import kotlinx.coroutines.runInterruptible

// A call may wait for minutes, so these threads do not count against the 64 that others share.
private val waiting = Dispatchers.IO.limitedParallelism(4096)

/** Makes a call of the Java SDK. Cancelling interrupts it, which cancels the server's work. */
internal suspend fun <T> await(call: () -> T): T =
    try {
        runInterruptible(waiting, call)
    } catch (error: HutchException) {
        currentCoroutineContext().ensureActive()
        throw error
    }
