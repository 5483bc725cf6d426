package dev.hutch.kotlin

import com.fasterxml.jackson.core.type.TypeReference
import com.fasterxml.jackson.module.kotlin.jacksonTypeRef
import dev.hutch.CodeInterpreter
import dev.hutch.Feature
import dev.hutch.InvokeFunction
import dev.hutch.Model
import dev.hutch.Plan
import dev.hutch.PlanOptions
import dev.hutch.SynthesizedFunction
import kotlinx.coroutines.runBlocking

/**
 * Answers prompts with a model and some features. By default it has the server's model, one code
 * interpreter, and a client of its own.
 */
public class PlanAgent(
    model: Model? = null,
    features: List<Feature> = emptyList(),
    client: Hutch? = null,
) : AutoCloseable {
    private val java = dev.hutch.PlanAgent(model, features, client?.java)

    /** Returns the last step's result as an [R], or throws [dev.hutch.PlanException]. */
    public suspend inline fun <reified R> executePlan(
        prompt: String,
        noinline options: PlanOptions.() -> Unit = {},
    ): R = executePlan(prompt, jacksonTypeRef<R>(), options)

    @PublishedApi
    internal suspend fun <R> executePlan(
        prompt: String,
        type: TypeReference<R>,
        options: PlanOptions.() -> Unit,
    ): R = await { java.executePlan(prompt, type, PlanOptions().apply(options)) }

    /** Returns the whole plan with its steps, however it ended. */
    public suspend fun runPlan(
        prompt: String,
        options: PlanOptions.() -> Unit = {},
    ): Plan = await { java.runPlan(prompt, PlanOptions().apply(options)) }

    override fun close(): Unit = java.close()
}

/** Runs the model's Python, each step in a fresh sandbox. The network is off unless given. */
public fun codeInterpreter(options: CodeInterpreter.() -> Unit = {}): Feature =
    CodeInterpreter().apply(options)

/** A function that the model plays, from the members of [A] to an [R]. */
public inline fun <reified A, reified R> synthesizedFunction(
    name: String,
    description: String,
): Feature =
    SynthesizedFunction(name, description, jacksonTypeRef<A>().type, jacksonTypeRef<R>().type)

/** A function of yours, from the members of [A] to an [R]. Cancelling the plan cancels it. */
public inline fun <reified A, reified R> invokeFunction(
    name: String,
    description: String,
    noinline function: suspend (A) -> R,
): Feature =
    InvokeFunction(name, description, jacksonTypeRef<A>(), jacksonTypeRef<R>()) { args ->
        runBlocking { function(args) }
    }
