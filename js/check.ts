// Checks arguments, so that an error names the one at fault before anything is held.

const MAX_KEYS = 4096;

export function wrongType(name: string, expected: string, value: unknown): TypeError {
  return new TypeError(`${name} must be ${expected}, not ${value === null ? value : typeof value}`);
}

/** One key as it is, or a new array of several. */
export function checkKeys(keys: unknown): string | string[] {
  if (typeof keys === "string") return keys;
  // These iterate too, and would quietly lock the wrong keys, or none.
  const isMistake = keys instanceof String || keys instanceof Map || ArrayBuffer.isView(keys);
  const isIterable = typeof (keys as Partial<string[]> | null)?.[Symbol.iterator] === "function";
  if (isMistake || !isIterable) {
    throw wrongType("key", "a string or an array of strings", keys);
  }
  const list: string[] = [];
  for (const key of keys as Iterable<unknown>) {
    list.push(checkString("each key", key));
    if (list.length > MAX_KEYS) {
      throw new RangeError(`keys has too many entries; the most is ${MAX_KEYS}`);
    }
  }
  return list;
}

export function asList(keys: string | readonly string[]): readonly string[] {
  return typeof keys === "string" ? [keys] : keys;
}

export function checkString(name: string, value: unknown): string {
  if (typeof value !== "string") throw wrongType(name, "a string", value);
  return value;
}

export function checkFunction(name: string, value: unknown): void {
  if (typeof value !== "function") throw wrongType(name, "a function", value);
}

export function checkFlag(name: string, value: unknown = false): boolean {
  if (typeof value !== "boolean") throw wrongType(name, "true or false", value);
  return value;
}

/** A whole number, `least` or more. Infinity stands for no limit. */
export function checkCount(name: string, value: unknown, least: number): number {
  if (typeof value !== "number") throw wrongType(name, "a number", value);
  if (value >= least && Math.floor(value) === value) return value;
  throw new RangeError(`${name} must be a whole number, ${least} or more, not ${value}`);
}

const CENTURY_MS = 100 * 365 * 24 * 3600 * 1000;

/** A span in milliseconds; Infinity for one that never ends. */
export function checkSpan(name: string, value: unknown = Infinity): number {
  if (typeof value !== "number") throw wrongType(name, "a number of milliseconds", value);
  if (value >= 0) return value < CENTURY_MS ? value : Infinity;
  throw new RangeError(`${name} must be 0 or more milliseconds, not ${value}`);
}

export function checkSignal(value: unknown): AbortSignal | undefined {
  const signal = value as Partial<AbortSignal> | null | undefined;
  if (signal === undefined) return signal;
  if (typeof signal?.aborted === "boolean" && signal.addEventListener) return signal as AbortSignal;
  throw wrongType("signal", "an AbortSignal", value);
}

export function checkOptions(options: unknown, known: readonly string[]): void {
  if (typeof options !== "object" || options === null || "aborted" in options) {
    throw wrongType("options", "a plain object, such as { signal }", options);
  }
  for (const name of Object.keys(options)) {
    if (!known.includes(name)) {
      throw new TypeError(`unknown option ${JSON.stringify(name)}; use ${known.join(", ")}`);
    }
  }
}

/** For a reentrant request. Only `runSync` knows the hold around it without being told. */
export function checkHasWithin(options: object): void {
  if ("within" in options) return;
  throw new TypeError(
    "reentrant needs the guard of the hold to borrow, as in " +
      "locks.run(key, (guard) => locks.run(key, body, { within: guard, reentrant: true })). " +
      "Where there may be none, within may be undefined",
  );
}
