// Talks to the server. The key travels only in a header, and is kept only by this tab.

const KEY = "mserve management key";

export class KeyRefused extends Error {}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);
export const forgetKey = () => sessionStorage.removeItem(KEY);

export async function request(path, options) {
  const headers = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` } : {};
  const response = await fetch(path, { ...options, headers, credentials: "same-origin" });
  if (response.ok) return response;
  const text = await response.text();
  const error = parseJson(text);
  const Kind = error?.type === "InvalidKeyException" ? KeyRefused : Error;
  throw new Kind(error?.message || text || response.statusText, { cause: response.status });
}

export async function* texts(response) {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part; !(part = await reader.read()).done; ) yield part.value;
}

export async function* snapshots(describe, signal) {
  const query = new URLSearchParams({ watch: true, describe });
  let unfinished = "";
  for await (const part of texts(await request(`status?${query}`, { signal }))) {
    const lines = (unfinished + part).split("\n");
    unfinished = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

export function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
