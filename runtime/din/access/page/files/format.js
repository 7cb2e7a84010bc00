// Figures and names, as people read them.

export const NOTHING = "–";

export const number = (value) =>
  value == null ? NOTHING : value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });

export const compact = (value) => value.toLocaleString("en", { notation: "compact" });

export const duration = (ms) => (ms == null ? NOTHING : ms < 1000 ? `${number(ms)} ms` : `${number(ms / 1000)} s`);

export const oneWay = (link) => `${link.source === "steps" ? "≈" : ""}${duration(link.one_way_ms)}`;

export const bytes = (size) => (size >= 2 ** 30 ? `${number(size / 2 ** 30)} GiB` : `${number(size / 2 ** 20)} MiB`);

export const share = (part, whole) => (whole ? Math.min(1, part / whole) : 0);

export const percent = (fraction) => (0 < fraction && fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`);

export const layers = ([start, end]) => (start === end ? `${start}` : `${start}–${end}`);

export function ago(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.max(0, Math.floor(seconds / size))} ${unit} ago`;
}

// The ends of a pod's name are what tell it from others.
export function shorten(text, most) {
  const letters = [...text];
  const side = Math.floor((most - 1) / 2);
  return letters.length <= most ? text : [...letters.slice(0, side), "…", ...letters.slice(-side)].join("");
}

export function stateOf({ state, loading }) {
  if (!loading) return state;
  return loading.total ? `${loading.activity} ${percent(share(loading.done, loading.total))}` : loading.activity;
}

export const toneOf = (state) =>
  ({ ready: "good", serving: "good", unavailable: "bad", "breaker open": "bad", "no answer": "bad" })[state] ?? "warn";
