// Makes resources that share a parent take turns in `terraform apply`, for cdktf and cdktn.

import { hookFor, libraryOf, stacksIn, type TreeNode, treeOf } from "../../js/cdk/cdktf-hook.js";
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
  /** Added to the built-in rules. One for the same type replaces the built-in one. */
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
  if (at !== "synth" && at !== "apply")
    throw new RangeError(`at must be "synth" or "apply", not ${JSON.stringify(at)}`);
  const allowsDeferredReads = checkFlag("allowDeferredReads", options.allowDeferredReads);
  const linked = checkFlag("stackDependencies", options.stackDependencies);
  ask({ check: rules });
  const library = libraryOf(checkConstruct("scope", scope), moduleLoaders());
  const stacks = stacksIn(scope as TreeNode, library);
  if (stacks.length === 0) {
    throw new OrderError(
      "serialize found no stack; give it a stack, or an app that has its stacks",
    );
  }
  const accepted = unordered.map((each) => ({
    unordered: checkConstruct("unordered", each).node.path,
  }));
  if (at === "apply") ask({ at_apply: { rules: [...rules, ...accepted], writes_hcl: false } });
  treeOf(scope as TreeNode).scopes.push(scope as TreeNode);
  for (const hook of stacks.map((stack) => hookFor(stack, library, ask))) {
    if (at === "apply") hook.applyRules = [...(hook.applyRules ?? []), ...rules];
    else hook.rules = [...(hook.rules ?? []), ...rules, ...accepted];
    hook.allowsDeferredReads ||= allowsDeferredReads;
    hook.linked ||= linked;
  }
}

/** Makes these resources take turns, whatever their types. No built-in rule comes with it. */
export function serializeResources(
  resources: Iterable<Construct>,
  options: SerializeResourcesOptions,
): void {
  checkOptions(options, ["key", "limit", "allowModules", "allowDeferredReads"]);
  const key = checkString("key", options.key);
  const limit = Math.min(checkCount("limit", options.limit ?? 1, 1), 2 ** 32 - 1);
  const allow_modules = checkFlag("allowModules", options.allowModules);
  for (const resource of [...resources].map((each) => checkConstruct("each resource", each))) {
    const library = libraryOf(resource, moduleLoaders());
    if (library.Token.isUnresolved(key)) {
      throw new TypeError("key must be fixed text, not a token: a token differs on each read");
    }
    const members = [resource.node.path];
    const hook = hookFor(library.TerraformStack.of(resource), library, ask);
    hook.groups.push({ key, limit, allow_modules, members });
    hook.allowsDeferredReads ||= checkFlag("allowDeferredReads", options.allowDeferredReads);
  }
}

function checkConstruct(name: string, value: Construct): TreeNode {
  if (typeof value?.node?.path !== "string") throw new TypeError(`${name} must be a construct`);
  return value as TreeNode;
}
