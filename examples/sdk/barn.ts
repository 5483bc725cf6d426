import { Hutch, PlanAgent } from "hutch-sdk";

await using agent = new PlanAgent();
const question = "A barn holds rabbits and chickens: 150 heads, 396 legs. How many chickens?";
console.log((await agent.executePlan<{ result: number }>(question)).result);

await using hutch = new Hutch();
await using sandbox = await hutch.createSandbox();
await sandbox.files.write("heads.txt", "150");
console.log((await sandbox.context().run("int(open('heads.txt').read()) - 102")).result);
