import dev.hutch.kotlin.Hutch
import dev.hutch.kotlin.PlanAgent

suspend fun main() {
    PlanAgent().use { agent ->
        val question = "A barn holds rabbits and chickens: 150 heads, 396 legs. How many chickens?"
        println(agent.executePlan<Map<String, Int>>(question)["result"])
    }
    Hutch().use { hutch ->
        hutch.createSandbox().use { sandbox ->
            sandbox.files.write("heads.txt", "150")
            println(sandbox.context().run("int(open('heads.txt').read()) - 102").result)
        }
    }
}
