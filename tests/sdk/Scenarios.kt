// Prints what tests/e2e/test_sdks.py expects.
package scenarios

import dev.hutch.ApiException
import dev.hutch.HutchException
import dev.hutch.Model
import dev.hutch.PlanException
import dev.hutch.kotlin.Hutch
import dev.hutch.kotlin.PlanAgent
import dev.hutch.kotlin.Sandbox
import dev.hutch.kotlin.codeInterpreter
import dev.hutch.kotlin.invokeFunction
import dev.hutch.kotlin.synthesizedFunction
import kotlinx.coroutines.cancel
import kotlinx.coroutines.coroutineScope
import kotlinx.coroutines.delay
import kotlinx.coroutines.launch

const val NAME = "a b/é&?#%+.bin"

data class Lookup(
    val number: Int,
    val note: String? = null,
)

data class Order(
    val city: String,
    val items: List<String>,
)

data class Mood(
    val glad: Boolean,
)

fun show(
    name: String,
    vararg values: Any?,
) = println("$name: ${values.joinToString(" ")}")

inline fun failure(action: () -> Unit) = runCatching(action).exceptionOrNull() as HutchException

fun kind(error: Exception) = error.javaClass.simpleName.replace(Regex("(Failed)?Exception"), "")

suspend fun runs(hutch: Hutch) {
    var code = "def main(snake_case): return {'snake_case': snake_case + open('in').read()}"
    var ran = hutch.run(code) { arguments(mapOf("snake_case" to "é")).file("in", "😀") }
    show("run", ran.result["snake_case"].asText())
    code = "cat; echo \$A; mkdir -p artifacts; printf hi > artifacts/a.txt"
    ran = hutch.run(code) { language("bash").stdin("in").env("A", "b").network("off") }
    show("bash", ran.stdout.trim(), ran.artifacts[0].content.decodeToString())
    show("bytes", hutch.run("printf '\\377'") { language("bash") }.stdoutBytes.toHexString())
    ran = hutch.run("1 / 0")
    show("failed", ran.error.type, kind(failure { ran.check() }))
    show("limit", hutch.run("sleep 60") { language("bash").limit("timeout_s", 0.05) }.status)
    val text = StringBuilder()
    hutch.run("print('é' * 200000, end='')") { onOutput { text.append(it.text) } }
    show("stream", text.count { it == 'é' })
}

suspend fun cancelling(hutch: Hutch) {
    val job =
        coroutineScope {
            launch {
                hutch.run("echo; sleep 600") {
                    language("bash").limit("timeout_s", 600).onOutput { cancel() }
                }
            }
        }
    while (hutch.request("GET", "/v1/status")["running"].asInt() > 0) delay(20)
    show("cancelled", job.isCancelled)
}

suspend fun inSandbox(box: Sandbox) {
    show("exec", box.exec("printf", "%s", "\$A; b").stdout)
    box.session().run("cd /tmp; A=kept")
    show("session", box.session().run("printf \$A\$PWD").output)
    val context = box.context()
    context.run("x = 41")
    show("context", context.run("x + 1").result)
    context.restart()
    show("restarted", context.run("x").error.type)
    box.files.write(NAME, ByteArray(3_000_000))
    box.files.move(NAME, NAME + "2")
    show("files", box.files.list("a b")[0].name, box.files.read(NAME + "2").size)
    box.files.remove("a b", recursive = true)
    show("removed", kind(failure { box.files.stat("a b") }))
    val cat = box.start("cat") { keepStdin() }
    cat.write("fed".toByteArray(), close = true)
    show("process", cat.waitFor().stdout)
    show("states", box.pause().state, box.resume().state)
}

suspend fun sandboxes(hutch: Hutch) {
    val box = hutch.createSandbox { label("my_label", "a&b") }
    show("listed", hutch.listSandboxes(mapOf("my_label" to "a&b")).single().labels["my_label"])
    box.use { inSandbox(it) }
    show("closed", (failure { hutch.sandbox(box.id).info() } as ApiException).code)
    show("name", kind(failure { hutch.deleteSnapshot("../status") }))
    show("refused", kind(failure { hutch.run("") { limit("memory_mb", -1) } }))
}

suspend fun plans(hutch: Hutch) {
    val features =
        listOf(
            invokeFunction<Lookup, Order>("getOrder", "Finds an order") {
                delay(1)
                check(it.number == 17) { "no such order" }
                Order("Oslo", listOf("hay"))
            },
            synthesizedFunction<Order, Mood>("mood", "Judges an order"),
            codeInterpreter { env("A", "b") },
        )
    PlanAgent(Model("own", System.getenv("MODEL_URL"), "own-key"), features, hutch).use { agent ->
        val steps = mutableListOf<String>()
        val answer: Map<String, String> =
            agent.executePlan("order 17") {
                onStep { if (it.status == "ok") steps += it.functionName }
            }
        show("features", answer["result"])
        show("steps", steps.joinToString(" "))
        val error = failure { agent.executePlan<Any>("order 18") } as PlanException
        show("thrown", error.plan.error.type, error.cause?.message)
    }
}

suspend fun main(args: Array<String>) =
    Hutch().use { hutch ->
        if (args[0] == "all") {
            listOf(::runs, ::cancelling, ::sandboxes, ::plans).forEach { it(hutch) }
        } else {
            try {
                show("found", hutch.request("GET", "/v1/status")["url"].asText())
            } catch (error: HutchException) {
                show(kind(error), error.message)
            }
        }
    }
