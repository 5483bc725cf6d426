from hutch import Hutch, PlanAgent

with PlanAgent() as agent:
    question = "A barn holds rabbits and chickens: 150 heads, 396 legs. How many chickens?"
    print(agent.execute_plan(question)["result"])

with Hutch() as hutch, hutch.create_sandbox() as sandbox:
    sandbox.files.write("heads.txt", "150")
    print(sandbox.context().run("int(open('heads.txt').read()) - 102").result)
