// Makes resources that share a parent take turns in a CloudFormation deployment, for aws-cdk-lib.

import { addGroup, addRules, type Library, type TreeNode } from "../../js/cdk/aws-cdk-hook.cjs";
import { checkCount, checkOptions, checkString } from "../../js/check.js";
import { OrderError } from "../../js/errors.js";
import type { Construct, Rule } from "./cdktf.js";
import { ask, moduleLoaders } from "./order.js";

export type { Construct, Rule };

export interface SerializeOptions {
  /** In CloudFormation's names, as in `{ type: "AWS::EC2::Route", key: "RouteTableId" }`. */
  rules?: readonly Rule[] | undefined;
  /** Resources to leave as they are. */
  unordered?: readonly Construct[] | undefined;
}

export interface SerializeResourcesOptions {
  /** Any name for what they share. */
  key: string;
  /** How many deploy at once. The default is 1. */
  limit?: number | undefined;
}

/** Orders the resources of a stack, or of every stack in an app or a stage, when it is synthesized. */
export function serialize(scope: Construct, options: SerializeOptions = {}): void {
  checkOptions(options, ["rules", "unordered"]);
  const rules = options.rules ?? [];
  const unordered = (options.unordered ?? []) as TreeNode[];
  addRules(ask, library(), scope as TreeNode, rules, unordered);
}

/** Makes these L1 or L2 resources take turns, whatever their types. No built-in rule comes with it. */
export function serializeResources(
  resources: Iterable<Construct>,
  options: SerializeResourcesOptions,
): void {
  checkOptions(options, ["key", "limit"]);
  const limit = Math.min(checkCount("limit", options.limit ?? 1, 1), 2 ** 32 - 1);
  addGroup(ask, [...resources] as TreeNode[], checkString("key", options.key), limit);
}

function library(): Library {
  for (const load of moduleLoaders()) {
    try {
      return load("aws-cdk-lib") as Library;
    } catch {
      // It is not installed there.
    }
  }
  throw new OrderError("keylatch/aws-cdk needs aws-cdk-lib; install it");
}
