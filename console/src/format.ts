const short = (value: number): string =>
  String(value < 100 ? Number(value.toPrecision(2 + Number(value >= 10))) : Math.round(value));

export function duration(ms: number): string {
  if (ms < 1e3) return `${short(ms)} ms`;
  if (ms < 90e3) return `${short(ms / 1e3)} s`;
  if (ms < 90 * 60e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 48 * 3600e3 ? `${Math.round(ms / 3600e3)} h` : `${Math.round(ms / 86400e3)} days`;
}

export function size(bytes: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  return `${short(bytes / 1024 ** power)} ${units[power]}`;
}

export function relativeTime(moment: string): string {
  const ahead = Math.round((Date.parse(moment) - Date.now()) / 1e3) * 1e3;
  if (Math.abs(ahead) < 2e3) return "now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

export const count = (number: number, noun: string): string =>
  `${number} ${noun}${number === 1 ? "" : "s"}`;

// eslint-disable-next-line no-control-regex
export const withoutEscapes = (text: string): string => text.replace(/\x1b\[[\d;?]*[A-Za-z]/g, "");
