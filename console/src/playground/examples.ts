import type { Language } from "../types";
import type { Program } from "./draft";

const PYTHON = `import matplotlib.pyplot as plt
import pandas as pd


def main(deposit, rate, years):
    """What a yearly deposit grows to."""
    table = pd.DataFrame({"year": range(1, years + 1)})
    table["paid"] = deposit * table.year
    table["worth"] = (deposit * (1 + rate) ** table.year).cumsum().round()

    table.plot(x="year", figsize=(6, 2.4), grid=True)
    plt.tight_layout()
    print(f"{years} years at {rate:.1%}")
    return {"worth": table.worth.iloc[-1], "last_years": table.tail(3)}
`;

const JAVASCRIPT = `function main({ text, top }) {
  const counts = new Map();
  for (const word of text.toLowerCase().match(/\\w+/g) ?? []) {
    counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  console.log(\`\${counts.size} different words\`);
  const words = [...counts].map(([word, count]) => ({ word, count }));
  return { words: words.sort((a, b) => b.count - a.count).slice(0, top) };
}
`;

const BASH = `echo "Hello, $NAME, from $(whoami) in $PWD"
for step in 1 2 3; do
  echo "step $step"
  sleep 0.3
done
`;

export const EXAMPLES: Record<Language, Program> = {
  python: {
    code: PYTHON,
    callsMain: true,
    inputs: [
      { name: "deposit", type: "number", text: "1200" },
      { name: "rate", type: "number", text: "0.06" },
      { name: "years", type: "number", text: "30" },
    ],
    outputs: [
      { name: "worth", type: "number" },
      { name: "last_years", type: "array<object>" },
    ],
  },
  javascript: {
    code: JAVASCRIPT,
    callsMain: true,
    inputs: [
      { name: "text", type: "string", text: "To be, or not to be, that is the question" },
      { name: "top", type: "number", text: "3" },
    ],
    outputs: [{ name: "words", type: "array<object>" }],
  },
  bash: {
    code: BASH,
    callsMain: false,
    inputs: [{ name: "NAME", type: "string", text: "world" }],
    outputs: [],
  },
};
