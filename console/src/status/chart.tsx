import type { VNode } from "preact";

export interface Series {
  name: string;
  /** One a second, oldest first. Null is a second with nothing to show. */
  values: (number | null)[];
}

/** The least of 1, 2, 5, 10, 20... that is no less. */
function roundedUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 5].find((step) => step * power >= value) ?? 10) * power;
}

/** A lone value is a line of no length, which its round ends make a dot. */
function pathOf(values: Series["values"], top: number): string {
  const points = values.flatMap((value, second) =>
    value === null ? [] : [`${second} ${100 - (100 * value) / top}`],
  );
  return points.length > 0 ? `M${points.join("L")}h0` : "";
}

export function Chart({
  series,
  format,
}: {
  series: Series[];
  format: (value: number) => string;
}): VNode {
  const top = roundedUp(
    Math.max(2, ...series.flatMap(({ values }) => values.map((value) => value ?? 0))),
  );
  const seconds = series[0]?.values.length ?? 0;
  return (
    <div class="chart">
      <div class="legend">
        {series.map(({ name, values }, index) => {
          const latest = values.findLast((value) => value !== null);
          return (
            <span key={name} class={`series-${index}`}>
              {name} <strong>{latest === undefined ? "none" : format(latest)}</strong>
            </span>
          );
        })}
      </div>
      <div class="scale">
        {[top, top / 2, 0].map((value) => (
          <span key={value}>{format(value)}</span>
        ))}
      </div>
      <svg
        viewBox={`0 0 ${Math.max(seconds - 1, 1)} 100`}
        preserveAspectRatio="none"
        aria-hidden="true"
      >
        <path
          class="rules"
          d={[0, 50, 100].map((height) => `M0 ${height}h${seconds - 1}`).join("")}
        />
        {series.map(({ name, values }, index) => (
          <path key={name} class={`series-${index}`} d={pathOf(values, top)} />
        ))}
      </svg>
      <div class="times">
        <span>{seconds} s ago</span>
        <span>now</span>
      </div>
    </div>
  );
}
