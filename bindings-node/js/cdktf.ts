// Makes resources that share a parent take turns in `terraform apply`, for cdktf and cdktn.

import { addGroup, addRules, type Host, type TreeNode } from "../../js/cdk/cdktf-hook.cjs";
import { checkCount, checkFlag, checkOptions, checkString } from "../../js/check.js";
import { OrderError } from "../../js/errors.js";
import { ask, moduleLoaders } from "./order.js";

/** Any construct. keylatch depends on neither `cdktf` nor `cdktn`, so it does not name their types. */
export interface Construct {
  readonly node: { readonly path: string };
}

export type Rule =
  /** Resources of `type` whose `key` attributes name the same parent run `limit` at a time. */
  | {
      type: string;
      key: string | readonly string[];
      limit?: number;
      enabled?: boolean;
      match?: string;
      where?: Readonly<Record<string, string>>;
      as?: string;
      ignore_case?: boolean;
      sensitive?: boolean;
    }
  /** Switches off the rule for a type. */
  | { type: string; enabled: false }
  /** Leaves one resource, by address or construct path, as it is. */
  | { unordered: string };

export interface SerializeOptions {
  /** Added to the built-in rules. */
  rules?: readonly Rule[] | undefined;
  /** Resources to leave as they are. */
  unordered?: readonly Construct[] | undefined;
  /** Make stacks that share a key depend on each other, rather than warn. */
  stackDependencies?: boolean | undefined;
  /** `"apply"` adds no edges, and has `keylatch-terraform` lock inside the apply. The default is `"synth"`. */
  at?: "synth" | "apply" | undefined;
  /** Go ahead although an edge puts off the read of a data source until the apply. Read the plan first. */
  allowDeferredReads?: boolean | undefined;
}

export interface SerializeResourcesOptions {
  /** Any name for what they share. It ends up in the name of a resource, so keep it fixed. */
  key: string;
  /** How many run at once. The default is 1. */
  limit?: number | undefined;
  /** Accept modules, although `depends_on` defers their data sources. */
  allowModules?: boolean | undefined;
  /** As for `serialize`. */
  allowDeferredReads?: boolean | undefined;
}

/** Orders the resources of a stack, or of every stack that an app has by now, when it is synthesized. */
export function serialize(scope: Construct, options: SerializeOptions = {}): void {
  checkOptions(options, ["rules", "unordered", "stackDependencies", "at", "allowDeferredReads"]);
  const { rules = [], unordered = [], at = "synth" } = options;
  if (at !== "synth" && at !== "apply") {
    throw new RangeError(`at must be "synth" or "apply", not ${JSON.stringify(at)}`);
  }
  const allowsDeferredReads = checkFlag("allowDeferredReads", options.allowDeferredReads);
  const linked = checkFlag("stackDependencies", options.stackDependencies);
  const checked = { rules, at, linked, allowsDeferredReads };
  addRules(host(), scope as TreeNode, unordered as readonly TreeNode[], checked);
}

/** Makes these resources take turns, whatever their types. No built-in rule comes with it. */
export function serializeResources(
  resources: Iterable<Construct>,
  options: SerializeResourcesOptions,
): void {
  checkOptions(options, ["key", "limit", "allowModules", "allowDeferredReads"]);
  const key = checkString("key", options.key);
  const limit = Math.min(checkCount("limit", options.limit ?? 1, 1), 2 ** 32 - 1);
  const allowsModules = checkFlag("allowModules", options.allowModules);
  const allowsDeferredReads = checkFlag("allowDeferredReads", options.allowDeferredReads);
  const checked = { key, limit, allowsModules, allowsDeferredReads };
  addGroup(host(), [...resources] as TreeNode[], checked);
}

function host(): Host {
  const linkOption = "stackDependencies: true";
  return { ask, loaders: moduleLoaders(), OrderError, linkOption, env: process.env };
}
