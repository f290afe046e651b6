// What the Python package calls in jsii's Node. `_jsii_hook.py` loads it, beside the two hooks.

const { execFileSync } = require("node:child_process");
const aws = require("./aws-cdk-hook.cjs");
const cdktf = require("./cdktf-hook.cjs");

class OrderError extends Error {}

/** @type {(name: string) => unknown} */
const load = (name) => require(name);

/**
 * `program` is keylatch's executable, which has the ordering pass.
 * @type {(program: string, env?: Record<string, string>) => cdktf.Host}
 */
function hostOf(program, env = {}) {
  /** @type {cdktf.Host["ask"]} */
  const ask = (request) => {
    const options = { input: JSON.stringify(request), maxBuffer: Infinity };
    const response = JSON.parse(execFileSync(program, ["adapter"], options).toString());
    if (Array.isArray(response.errors)) throw new OrderError(response.errors.join("\n"));
    return response;
  };
  return { ask, loaders: [load], OrderError, linkOption: "stack_dependencies=True", env };
}

/**
 * Makes a method for Python. jsii would turn each error into a `RuntimeError`, so the method returns
 * the kind and the text of what is wrong with its arguments.
 * @template Options
 * @template {unknown[]} Constructs
 * @param {(host: cdktf.Host, options: Options, ...constructs: Constructs) => void} add
 * @returns {(program: string, options: string, ...constructs: Constructs) => string[] | undefined}
 */
function method(add) {
  return (program, text, ...constructs) => {
    const options = JSON.parse(text);
    try {
      add(hostOf(program, options.env), options, ...constructs);
      return undefined;
    } catch (error) {
      if (error instanceof TypeError) return ["TypeError", error.message];
      if (error instanceof OrderError) return ["OrderError", error.message];
      throw error;
    }
  };
}

/** @type {(host: cdktf.Host, options: cdktf.GroupOptions, resources: aws.TreeNode[]) => void} */
function addAwsGroup(host, { key, limit }, resources) {
  aws.addGroup(host.ask, resources, key, limit);
}

/** @type {(host: cdktf.Host, options: cdktf.RuleOptions, scope: aws.TreeNode, unordered: aws.TreeNode[]) => void} */
function addAwsRules(host, { rules }, scope, unordered) {
  aws.addRules(host.ask, /** @type {aws.Library} */ (load("aws-cdk-lib")), scope, rules, unordered);
}

/** @type {(host: cdktf.Host, options: cdktf.GroupOptions, resources: cdktf.TreeNode[]) => void} */
function addCdktfGroup(host, options, resources) {
  cdktf.addGroup(host, resources, options);
}

/** @type {(host: cdktf.Host, options: cdktf.RuleOptions, scope: cdktf.TreeNode, unordered: cdktf.TreeNode[]) => void} */
function addCdktfRules(host, options, scope, unordered) {
  cdktf.addRules(host, scope, unordered, options);
}

/** jsii calls only the static methods of a class. */
exports.Hook = Object.assign(class {}, {
  addAwsGroup: method(addAwsGroup),
  addAwsRules: method(addAwsRules),
  addCdktfGroup: method(addCdktfGroup),
  addCdktfRules: method(addCdktfRules),
});
