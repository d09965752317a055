// Numbers, sizes and times as the pages show them.

const formatter = (options) => new Intl.NumberFormat("en", options).format;

export const whole = formatter({ maximumFractionDigits: 0 });
export const decimal = formatter({ maximumFractionDigits: 2 });
export const percent = formatter({ style: "percent", maximumFractionDigits: 0 });
export const signed = formatter({ maximumFractionDigits: 0, signDisplay: "exceptZero" });
export const score = formatter({ minimumFractionDigits: 3, signDisplay: "exceptZero" });

export const ratio = (value) => (value == null ? "–" : value.toFixed(2));
export const gib = (mib) => `${(mib < 10240 ? decimal : whole)(mib / 1024)} GiB`;
export const count = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** Takes Unix seconds or RFC 3339. UTC, so that it can be matched with logs. */
export function time(at) {
  const date = new Date(typeof at === "number" ? at * 1000 : at);
  return `${date.toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

export const size = ({ vcpus, ram_mib, cpu_level, cpu_template }) =>
  `${count(vcpus, "vCPU")}${cpu_level ? ` at ${cpu_template ?? `${cpu_level}:1`}` : ""}, ${gib(ram_mib)}`;
