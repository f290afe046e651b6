import { wrongType } from "./check.js";

/** One key from parts: each as text, with `%` and `/` escaped, joined by `/`. Python gives the same. */
export function key(...parts: readonly (string | number | bigint)[]): string {
  if (parts.length === 0) throw new TypeError("key needs at least one part");
  return parts.map((part) => text(part).replace(/%/g, "%25").replace(/\//g, "%2F")).join("/");
}

function text(part: unknown): string {
  if (typeof part === "string" || typeof part === "bigint" || Number.isSafeInteger(part)) {
    return `${part}`;
  }
  if (typeof part !== "number") {
    throw wrongType("each part of a key", "a string or a whole number", part);
  }
  throw new RangeError(
    `each number in a key must be whole and exact, not ${part}; use a string or a bigint`,
  );
}
