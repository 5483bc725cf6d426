import type { VNode } from "preact";

const PATHS = {
  playground: "m8 7-5 5 5 5m8-10 5 5-5 5M13.5 5l-3 14",
  sandboxes: "M12 3 4 7.5v9l8 4.5 8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  agents: "M5 8h14v11H5zM12 8V4M9.5 12.5v2m5-2v2M2 12v3m20-3v3",
  environments: "m12 4-9 4.5 9 4.5 9-4.5zM3 12.5l9 4.5 9-4.5M3 16.5l9 4.5 9-4.5",
  status: "M3 12h4l3-7 4 14 3-7h4",
  theme: "M20 14A8 8 0 1 1 10 4a6.5 6.5 0 0 0 10 10",
  leave: "M10 4H5v16h5m5-12 4 4-4 4m4-4H10",
  remove: "m7 7 10 10m0-10L7 17",
  add: "M12 6v12M6 12h12",
  download: "M12 4v11m-4.5-4.5L12 15l4.5-4.5M5 19h14",
  folder: "M3 6h6l2 2.5h10V19H3z",
  file: "M6 3h8l4 4v14H6zm8 0v4h4",
};

export type IconName = keyof typeof PATHS;

export const Icon = ({ name }: { name: IconName }): VNode => (
  <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
    <path d={PATHS[name]} />
  </svg>
);
