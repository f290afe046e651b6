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
  if (typeof construct?.node?.path !== "string") {
    throw new TypeError("each resource must be a construct");
  }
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
    visit(/** @type {TreeNode} */ node) {
      if (isStack(node)) hookFor(ask, node);
    },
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
  for (const resource of resources.map(resourceOf)) {
    hookFor(ask, stackOf(resource)).groups.push({ key, limit, resource });
  }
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
  const resources = template.Resources ?? {};
  const types = [...new Set(Object.values(resources).flatMap((resource) => resource.Type ?? []))];
  const groups = hook.groups.map(({ key, limit, resource }) => ({
    key,
    limit,
    members: [idOf(resource)],
  }));

  /** @type {Record<string, string>} */
  const exports = {};
  const others = [];
  for (const other of renderedBefore(stack)) {
    const result = treeOf(stack).hooks.get(other)?.last;
    Object.assign(exports, result?.exports);
    if (canOverlap(stack, other)) others.push([other.node.path, result?.keys]);
  }

  const order_template = {
    stack: { name: stack.node.path, config: template, rules: rulesOf(stack), groups },
    known: { ...exports, ...parametersOf(stack, exports) },
    others,
    types: typesToAnswerFor(stack, types),
  };
  /** @type {{ edges: Record<string, { add: string[] }>, warnings: string[] } & Result} */
  const { edges, warnings, ...result } = ask({ order_template });
  hook.last = { ...result, types };
  const { rendered } = treeOf(stack);
  if (!rendered.includes(stack)) rendered.push(stack);

  for (const [id, { add }] of Object.entries(edges)) {
    const own = resources[id]?.DependsOn ?? [];
    resources[id] = { ...resources[id], DependsOn: [own, add].flat() };
  }
  for (const warning of warnings) warnOnce(stack, `keylatch: ${warning}`);
  return template;
}

/**
 * The rules of every `serialize` that covers a stack, or null if none does.
 * @type {(stack: Stack) => unknown[] | null}
 */
function rulesOf(stack) {
  const { calls } = treeOf(stack);
  const applying = stack.node.scopes.flatMap((scope) => calls.get(scope) ?? []);
  if (applying.length === 0) return null;
  const rules = applying.flatMap((call) => call.rules);
  for (const resource of applying.flatMap((call) => call.unordered)) {
    if (stackOf(resource) === stack) rules.push({ unordered: idOf(resource) });
  }
  return rules;
}

/**
 * The stacks that were first rendered before this one. It is compared with those alone, so that only one
 * of two stacks gets the warning.
 * @type {(stack: Stack) => Stack[]}
 */
function renderedBefore(stack) {
  const { rendered } = treeOf(stack);
  return rendered.includes(stack) ? rendered.slice(0, rendered.indexOf(stack)) : rendered;
}

/**
 * The resource types of all stacks in a scope, if this is the last of them to be rendered. It then answers
 * for the rules that matched nothing in any. Otherwise null.
 * @type {(stack: Stack, ownTypes: string[]) => string[] | null}
 */
function typesToAnswerFor(stack, ownTypes) {
  const { calls, hooks } = treeOf(stack);
  const scope = stack.node.scopes.find((each) => calls.has(each));
  if (!scope) return null;
  const types = [...ownTypes];
  for (const [other, { last }] of hooks) {
    if (other === stack || !other.node.scopes.includes(scope)) continue;
    if (!last) return null;
    types.push(...last.types);
  }
  return types;
}

/** @type {(stack: Stack, warning: string) => void} */
function warnOnce(stack, warning) {
  const isKnown = stack.node.metadata.some(({ data }) => data === warning);
  if (!isKnown) stack.node.addMetadata("aws:cdk:warning", warning);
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
  for (const each of before) {
    for (const further of dependencies(each)) before.add(further);
  }
  return withParents(earlier).some((each) => before.has(each));
}

module.exports = { addGroup, addRules };
