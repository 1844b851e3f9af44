const significant = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (value) => Math.round(value).toLocaleString("en");

export const number = (value) => (value >= 100 ? count(value) : significant.format(value));

export const seconds = (value) => (value >= 1 ? `${number(value)} s` : `${number(value * 1e3)} ms`);

export const bytes = (value) =>
  value >= 2 ** 30 ? `${number(value / 2 ** 30)} GiB` : `${count(value / 2 ** 20)} MiB`;

export const sentence = (word) => word[0] + word.slice(1).toLowerCase();

export function age(iso) {
  const elapsed = Math.max(0, (Date.now() - Date.parse(iso)) / 1e3);
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([size]) => elapsed >= size) ?? [1, "s"];
  return `${Math.floor(elapsed / size)} ${unit}`;
}
