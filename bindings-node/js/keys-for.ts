import { checkString, wrongType } from "../../js/check.js";
import { loadAddon } from "./addon.js";

/**
 * The keys that an apply in the working folder would hold for a resource. Only Node has it.
 *
 * `attributes` has the values of the resource's state, with `null` for one that is not set. It throws
 * if no rule covers the type or an attribute is missing, so the array is never empty.
 */
export function keysFor(resourceType: string, attributes: object): string[] {
  checkString("resourceType", resourceType);
  if (typeof attributes !== "object" || attributes === null || Array.isArray(attributes)) {
    throw wrongType("attributes", "an object", attributes);
  }
  return loadAddon().keysFor(resourceType, JSON.stringify(attributes, asPlain));
}

/** JSON alone would refuse a bigint, and would turn the others into `{}` or `null` without a word. */
function asPlain(name: string, value: unknown): unknown {
  if (typeof value === "bigint") return `${value}`;
  if (value instanceof Set) return [...value];
  if (value instanceof Map) return Object.fromEntries(value);
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new RangeError(`the attribute ${JSON.stringify(name)} cannot be ${value}`);
  }
  return value;
}
