// Adds to `DependsOn` as each stack of an AWS CDK app turns into its template. It is plain JavaScript
// because the Python package loads this same file into jsii's Node.
//
// It wraps `Stack._toCloudFormation`. That is the one point where the template is whole, with raw
// overrides and resolved tokens, and is not yet hashed.

/**
 * As much of `constructs` and `aws-cdk-lib` as is used here.
 * @typedef {object} TreeNode
 * @property {{
 *   path: string, root: TreeNode, scopes: TreeNode[], defaultChild?: TreeNode,
 *   metadata: { data: unknown }[], findAll(): TreeNode[],
 *   addMetadata(type: string, data: string): void, addValidation(validation: { validate(): string[] }): void,
 * }} node
 * @property {string} [cfnResourceType]
 * @property {string} [logicalId]
 * @property {Resource} [nestedStackResource]
 *
 * @typedef {TreeNode & { obtainDependencies(): Resource[] }} Resource
 * @typedef {{ Resources?: Record<string, { Type?: string, DependsOn?: string | string[] }> }} Template
 * @typedef {TreeNode & {
 *   environment: string, dependencies: Stack[], nestedStackParent?: Stack, parameters?: object,
 *   resolve(value: unknown): unknown, _toCloudFormation(): Template,
 * }} Stack
 * @typedef {{ Aspects: { of(scope: TreeNode): { add(aspect: { visit(node: TreeNode): void }): void } } }} Library
 * @typedef {<Response>(request: object) => Response} Ask
 *
 * @typedef {{ rules: readonly unknown[], unordered: TreeNode[] }} Call
 * @typedef {{ keys: string[], exports: Record<string, string>, types: string[] }} Result
 * @typedef {{ groups: { key: string, limit: number, resource: TreeNode }[], last?: Result }} Hook
 * @typedef {{ calls: Map<TreeNode, Call>, hooks: Map<Stack, Hook>, rendered: Stack[] }} Tree
 */

const STACK = Symbol.for("@aws-cdk/core.Stack");
const STAGE = Symbol.for("@aws-cdk/core.Stage");

/** @type {WeakMap<TreeNode, Tree>} */
const trees = new WeakMap();

/** @param {TreeNode} construct */
function treeOf({ node: { root } }) {
  /** @type {Tree} */
  const tree = trees.get(root) ?? { calls: new Map(), hooks: new Map(), rendered: [] };
  trees.set(root, tree);
  return tree;
}

/**
 * @param {TreeNode} construct
 * @returns {construct is Stack}
 */
const isStack = (construct) => STACK in construct;

/** @type {(construct: TreeNode) => Stack} */
const stackOf = (construct) => /** @type {Stack} */ (construct.node.scopes.filter(isStack).at(-1));

/** @type {(resource: TreeNode) => string} */
const idOf = (resource) => String(stackOf(resource).resolve(resource.logicalId));

/**
 * The L1 resource that a construct stands for.
 * @type {(construct: TreeNode) => TreeNode}
 */
function resourceOf(construct) {
  if (typeof construct?.node?.path !== "string")
    throw new TypeError("each resource must be a construct");
  /** @type {TreeNode | undefined} */
  let resource = construct.nestedStackResource ?? construct;
  while (resource && resource.cfnResourceType === undefined) resource = resource.node.defaultChild;
  if (resource) return resource;
  throw new TypeError(
    `${construct.node.path} does not stand for one resource; pass the L1 or L2 constructs inside it`,
  );
}

/** @type {(ask: Ask, library: Library, scope: TreeNode, rules: readonly unknown[], unordered: readonly TreeNode[]) => void} */
function addRules(ask, library, scope, rules, unordered) {
  if (typeof scope?.node?.path !== "string" || !(isStack(scope) || STAGE in scope)) {
    throw new TypeError("scope must be an App, a Stage or a Stack of aws-cdk-lib");
  }
  ask({ check: rules });
  const { calls, hooks } = treeOf(scope);
  const earlier = calls.get(scope) ?? { rules: [], unordered: [] };
  calls.set(scope, {
    rules: [...earlier.rules, ...rules],
    unordered: [...earlier.unordered, ...unordered.map(resourceOf)],
  });

  // The aspects find the stacks that are added later. They do not pass into a stage.
  const aspect = {
    visit: (/** @type {TreeNode} */ node) => void (isStack(node) && hookFor(ask, node)),
  };
  for (const node of scope.node.findAll()) {
    aspect.visit(node);
    if (node === scope || STAGE in node) library.Aspects.of(node).add(aspect);
  }
  const missed = () => scope.node.findAll().filter((node) => isStack(node) && !hooks.has(node));
  const advice = "would not be ordered; call keylatch's serialize after its stage has been added";
  scope.node.addValidation({
    validate: () => missed().map(({ node }) => `${node.path} ${advice}`),
  });
}

/** @type {(ask: Ask, resources: readonly TreeNode[], key: string, limit: number) => void} */
function addGroup(ask, resources, key, limit) {
  if (/\$\{Token\[/.test(key)) throw new TypeError("key must be fixed text, not a token");
  for (const resource of resources.map(resourceOf))
    hookFor(ask, stackOf(resource)).groups.push({ key, limit, resource });
}

/** @type {(ask: Ask, stack: Stack) => Hook} */
function hookFor(ask, stack) {
  const { hooks } = treeOf(stack);
  const known = hooks.get(stack);
  if (known) return known;
  /** @type {Hook} */
  const hook = { groups: [] };
  hooks.set(stack, hook);
  const toTemplate = stack._toCloudFormation.bind(stack);
  stack._toCloudFormation = () => order(ask, stack, hook, toTemplate());
  return hook;
}

/** @type {(ask: Ask, stack: Stack, hook: Hook, template: Template) => Template} */
function order(ask, stack, hook, template) {
  const { calls, hooks, rendered } = treeOf(stack);
  const applying = stack.node.scopes.flatMap((scope) => calls.get(scope) ?? []);
  const unordered = applying
    .flatMap((call) => call.unordered)
    .filter((resource) => stackOf(resource) === stack);
  const rules = [
    ...applying.flatMap((call) => call.rules),
    ...unordered.map((resource) => ({ unordered: idOf(resource) })),
  ];
  const groups = hook.groups.map(({ key, limit, resource }) => ({
    key,
    limit,
    members: [idOf(resource)],
  }));
  const resources = template.Resources ?? {};
  const types = [...new Set(Object.values(resources).flatMap((resource) => resource.Type ?? []))];

  // A stack is compared with those that were first rendered before it, so one of two gets the warning.
  const earlier = rendered.includes(stack) ? rendered.slice(0, rendered.indexOf(stack)) : rendered;
  const done = earlier.map((other) => ({ other, ...hooks.get(other)?.last }));
  const exports = Object.assign({}, ...done.map((each) => each.exports));
  // The last stack of a scope answers for the rules that matched nothing in any of them.
  const scope = stack.node.scopes.find((each) => calls.has(each));
  const siblings = [...hooks].filter(
    ([other]) => other !== stack && scope && other.node.scopes.includes(scope),
  );
  const isLast = scope && siblings.every(([, { last }]) => last);

  /** @type {{ edges: Record<string, { add: string[] }>, warnings: string[] } & Result} */
  const { edges, warnings, ...result } = ask({
    order_template: {
      stack: {
        name: stack.node.path,
        config: template,
        rules: applying.length > 0 ? rules : null,
        groups,
      },
      known: { ...exports, ...parametersOf(stack, exports) },
      others: done
        .filter(({ other }) => canOverlap(stack, other))
        .map(({ other, keys }) => [other.node.path, keys]),
      types: isLast ? [...types, ...siblings.flatMap(([, { last }]) => last?.types ?? [])] : null,
    },
  });
  hook.last = { ...result, types };
  if (!rendered.includes(stack)) rendered.push(stack);
  for (const [id, { add }] of Object.entries(edges)) {
    resources[id] = { ...resources[id], DependsOn: [resources[id]?.DependsOn ?? [], add].flat() };
  }
  for (const warning of warnings.map((text) => `keylatch: ${text}`)) {
    if (!stack.node.metadata.some(({ data }) => data === warning))
      stack.node.addMetadata("aws:cdk:warning", warning);
  }
  return template;
}

/**
 * What the parameters of a nested stack stand for, as `order/src/cloudformation/order.rs` writes keys.
 * @type {(stack: Stack, exports: Record<string, string>) => Record<string, string>}
 */
function parametersOf({ nestedStackParent: parent, parameters = {} }, exports) {
  if (!parent) return {};
  const known = { ...exports, ...parametersOf(parent, exports) };
  /** @type {Record<string, string>} */
  const meanings = {};
  for (const [name, token] of Object.entries(parameters)) {
    const meaning = meaningOf(parent.resolve(token), parent, known);
    if (meaning !== undefined) meanings[String(parent.resolve(name))] = meaning;
  }
  return meanings;
}

/**
 * A value of a stack, as a key that reads the same in every stack.
 * @type {(value: unknown, stack: Stack, known: Record<string, string>) => string | undefined}
 */
function meaningOf(value, stack, known) {
  if (typeof value === "string") return value;
  const call =
    /** @type {{ Ref?: string, "Fn::GetAtt"?: string[], "Fn::ImportValue"?: unknown } | undefined} */ (
      value
    );
  const imported = call?.["Fn::ImportValue"];
  if (typeof imported === "string") return known[`import ${imported}`] ?? `\${import ${imported}}`;
  const [resource = call?.Ref, attribute = ""] = call?.["Fn::GetAtt"] ?? [];
  if (resource === undefined) return undefined;
  if (resource.startsWith("AWS::")) return `\${${resource}}`;
  const origin = attribute.startsWith("Outputs.") ? `${resource}.${attribute}` : resource;
  return known[origin] ?? `\${${origin} in ${stack.node.path}}`;
}

/** @type {(one: Stack, other: Stack) => boolean} */
function canOverlap(one, other) {
  return one.environment === other.environment && !waitsFor(one, other) && !waitsFor(other, one);
}

/** @type {(later: Stack, earlier: Stack) => boolean} */
function waitsFor(later, earlier) {
  /** @type {(stack: Stack) => (Stack | Resource)[]} */
  const withParents = (stack) =>
    stack.node.scopes.filter(isStack).map((each) => each.nestedStackResource ?? each);
  /** @type {(each: Stack | Resource) => (Stack | Resource)[]} */
  const dependencies = (each) => (isStack(each) ? each.dependencies : each.obtainDependencies());
  const before = new Set(withParents(later).flatMap(dependencies));
  for (const each of before) for (const further of dependencies(each)) before.add(further);
  return withParents(earlier).some((each) => before.has(each));
}

module.exports = { addGroup, addRules };
