// Runs the ordering pass when a stack of a CDKTF app is synthesized. It is plain JavaScript because the
// Python package loads this same file into jsii's Node.

/**
 * As much of `constructs` and `cdktf` as is used here.
 * @typedef {object} TreeNode
 * @property {{
 *   id: string, path: string, root: TreeNode, scope: TreeNode | undefined, scopes: TreeNode[],
 *   children: TreeNode[], findAll(): TreeNode[], tryRemoveChild(id: string): boolean,
 * }} node
 *
 * @typedef {TreeNode & {
 *   dependencies: Stack[], toTerraform(): unknown, addDependency(other: Stack): void,
 *   addOverride(path: string, value: unknown): void,
 * }} Stack
 * @typedef {TreeNode & {
 *   dependsOn?: string[] | undefined, overrideLogicalId(id: string): void,
 *   addOverride(path: string, value: unknown): void,
 * }} Element
 * @typedef {{
 *   TerraformStack: (new () => Stack) & { of(of: TreeNode): Stack, isStack(is: unknown): is is Stack },
 *   TerraformResource: new (scope: TreeNode, id: string, config: object) => Element,
 *   Aspects: { of(scope: TreeNode): { add(aspect: { visit(node: TreeNode): void }): void } },
 *   Annotations: { of(scope: TreeNode): { addWarning(message: string): void } },
 *   Token: { isUnresolved(value: unknown): boolean },
 * }} Library
 */

/**
 * What differs between the npm package and the Python one.
 * @typedef {object} Host
 * @property {<Response>(request: object) => Response} ask Calls `order/src/adapter.rs`.
 * @property {readonly ((name: string) => unknown)[]} loaders The ways to load a module of the app.
 * @property {new (message: string) => Error} OrderError
 * @property {string} linkOption How a user of this language asks for dependencies between stacks.
 * @property {Record<string, string | undefined>} env
 */

/**
 * The options of `serialize` and of `serializeResources`, checked.
 * @typedef {{
 *   rules: readonly unknown[], at: "synth" | "apply", linked: boolean, allowsDeferredReads: boolean,
 * }} RuleOptions
 * @typedef {{ key: string, limit: number, allowsModules: boolean, allowsDeferredReads: boolean }} GroupOptions
 */

/**
 * @typedef {{ gates: [string, string][], edges: { path: string, add: string[] }[], warnings: string[] }} Ordering
 *
 * @typedef {object} Comparison What each stack must do about the keys that it shares with others.
 * @property {Record<string, { depends_on: string[], warnings: string[] }>} stacks
 * @property {Set<Hook>} fresh Those that have not used it yet. A hook that comes again starts the next synth.
 *
 * @typedef {object} Tree One app.
 * @property {TreeNode[]} scopes What `serialize` was given.
 * @property {Map<Stack, Hook>} hooks
 * @property {Comparison} [comparison]
 */

/** @type {WeakMap<TreeNode, Tree>} */
const trees = new WeakMap();

/** @type {(host: Host, scope: TreeNode, unordered: readonly TreeNode[], options: RuleOptions) => void} */
function addRules(host, scope, unordered, { rules, at, linked, allowsDeferredReads }) {
  host.ask({ check: rules });
  const library = libraryOf(host, checkConstruct("scope", scope));
  const stacks = stacksIn(scope, library);
  if (stacks.length === 0) {
    const advice = "give it a stack, or an app that has its stacks";
    throw new host.OrderError(`serialize found no stack; ${advice}`);
  }
  const accepted = unordered.map((each) => ({
    unordered: checkConstruct("unordered", each).node.path,
  }));
  if (at === "apply") host.ask({ at_apply: { rules: [...rules, ...accepted], writes_hcl: false } });

  treeOf(scope).scopes.push(scope);
  for (const stack of stacks) {
    const hook = hookFor(host, stack, library);
    if (at === "apply") hook.applyRules = [...(hook.applyRules ?? []), ...rules];
    else hook.rules = [...(hook.rules ?? []), ...rules, ...accepted];
    hook.allowsDeferredReads ||= allowsDeferredReads;
    hook.linked ||= linked;
  }
}

/** @type {(host: Host, resources: readonly TreeNode[], options: GroupOptions) => void} */
function addGroup(host, resources, { key, limit, allowsModules, allowsDeferredReads }) {
  for (const resource of resources) checkConstruct("each resource", resource);
  for (const resource of resources) {
    const library = libraryOf(host, resource);
    if (library.Token.isUnresolved(key)) {
      throw new TypeError("key must be fixed text, not a token: a token differs on each read");
    }
    const hook = hookFor(host, library.TerraformStack.of(resource), library);
    hook.groups.push({ key, limit, allow_modules: allowsModules, members: [resource.node.path] });
    hook.allowsDeferredReads ||= allowsDeferredReads;
  }
}

/** @type {(name: string, value: TreeNode) => TreeNode} */
function checkConstruct(name, value) {
  if (typeof value?.node?.path !== "string") throw new TypeError(`${name} must be a construct`);
  return value;
}

/** @type {(construct: TreeNode) => Tree} */
function treeOf({ node: { root } }) {
  const tree = trees.get(root) ?? { scopes: [], hooks: new Map() };
  trees.set(root, tree);
  return tree;
}

/** @type {(host: Host, stack: Stack, library: Library) => Hook} */
function hookFor(host, stack, library) {
  const { hooks } = treeOf(stack);
  const hook = hooks.get(stack) ?? new Hook(host, stack, library);
  hooks.set(stack, hook);
  return hook;
}

/** @type {(scope: TreeNode, library: Library) => Stack[]} */
function stacksIn(scope, library) {
  return scope.node.findAll().filter(library.TerraformStack.isStack);
}

/**
 * The copy of `cdktf` or `cdktn` that made this tree. Another copy's aspects would never run.
 * @type {(host: Host, construct: TreeNode) => Library}
 */
function libraryOf(host, construct) {
  for (const scope of construct.node.scopes.reverse()) {
    for (let type = scope.constructor; type; type = Object.getPrototypeOf(type)) {
      const fqn = Object.getOwnPropertyDescriptor(type, Symbol.for("jsii.rtti"))?.value.fqn ?? "";
      const [, name, kind] = /^(cdkt[fn])\.(App|TerraformStack)$/.exec(fqn) ?? [];
      if (name && kind) return loadCopyWith(host, name, kind, type);
    }
  }
  throw new TypeError("this construct is not part of a cdktf or cdktn app");
}

/** @type {(host: Host, name: string, exported: string, type: unknown) => Library} */
function loadCopyWith(host, name, exported, type) {
  for (const load of host.loaders) {
    try {
      const library = /** @type {Library & Record<string, unknown>} */ (load(name));
      if (library[exported] === type) return library;
    } catch {
      // It is not installed there.
    }
  }
  throw new host.OrderError(
    `keylatch cannot load the ${name} that this app uses; install one copy`,
  );
}

/**
 * The paths of the stacks that this one depends on, directly or not.
 * @type {(stack: Stack) => string[]}
 */
function dependenciesOf(stack) {
  const all = new Set(stack.dependencies);
  for (const each of all) {
    for (const further of each.dependencies) all.add(further);
  }
  return [...all].map((each) => each.node.path);
}

/** What has been asked for one stack, and the aspect that carries it out. */
class Hook {
  /** @type {unknown[] | null} */
  rules = null;
  /** @type {object[]} */
  groups = [];
  /**
   * The rules to lock by inside `terraform apply`.
   * @type {unknown[] | null}
   */
  applyRules = null;
  /**
   * Those rules, and what the stack had for them to match at its last synth.
   * @type {{ rules: unknown[], types: string[], has_modules: boolean } | null}
   */
  carrier = null;
  linked = false;
  allowsDeferredReads = false;
  /**
   * The constructs that the last synth added, to be taken away before the next.
   * @type {TreeNode[]}
   */
  temporary = [];
  /**
   * The edges that the last synth added.
   * @type {[Element, string[]][]}
   */
  added = [];

  /**
   * @param {Host} host
   * @param {Stack} stack
   * @param {Library} library
   */
  constructor(host, stack, library) {
    this.host = host;
    this.stack = stack;
    this.library = library;
    /** @type {TreeNode} */
    this.marker = this.child(stack, "keylatch-order", () => this.arm());
  }

  get isSerialized() {
    return this.rules !== null || this.applyRules !== null;
  }

  /**
   * A plain construct, which calls `onVisit` when aspects reach it.
   * @param {TreeNode} scope
   * @param {string} id
   * @param {() => void} [onVisit]
   * @returns {TreeNode}
   */
  child(scope, id, onVisit) {
    const Construct = Object.getPrototypeOf(this.library.TerraformStack);
    const child = new Construct(scope, id);
    if (onVisit) {
      this.library.Aspects.of(child).add({ visit: (node) => node === child && onVisit() });
    }
    return child;
  }

  /** The pass must see what other aspects do, so it runs from the very end of the tree. */
  arm() {
    this.undoLastSynth();
    const last = this.stack.node.children.at(-1) ?? this.marker;
    let armed = true;
    const once = () => {
      if (armed) this.run();
      armed = false;
    };
    this.temporary = [this.child(last, "keylatch-order-end", once)];
  }

  undoLastSynth() {
    for (const { node } of this.temporary) node.scope?.node.tryRemoveChild(node.id);
    for (const [element, added] of this.added) {
      const own = element.dependsOn?.slice() ?? [];
      for (const entry of added) {
        if (own.includes(entry)) own.splice(own.lastIndexOf(entry), 1);
      }
      element.dependsOn = own.length > 0 ? own : undefined;
    }
    this.added = [];
  }

  request() {
    const hasEdges = this.rules !== null || this.groups.length > 0;
    return {
      name: this.stack.node.path,
      config: hasEdges ? this.stack.toTerraform() : {},
      rules: this.rules,
      groups: this.groups,
      linked: this.linked,
      dependencies: dependenciesOf(this.stack),
      allow_deferred_reads: this.allowsDeferredReads,
    };
  }

  run() {
    const request = this.request();
    /** @type {Ordering} */
    const { gates, edges, warnings } = this.host.ask({ order: request });
    warnings.push(...this.compareStacks(request), ...this.carryApplyRules());
    warnings.push(...this.checkApplyRules());
    this.linkToProject();

    const home = this.child(this.marker, "gates");
    this.temporary.push(home);
    for (const [name, input] of gates) {
      const config = { terraformResourceType: "terraform_data" };
      const gate = new this.library.TerraformResource(home, name, config);
      gate.overrideLogicalId(name);
      gate.addOverride("input", input);
    }
    const byPath = new Map(this.stack.node.findAll().map((each) => [each.node.path, each]));
    for (const { path, add } of edges) {
      const element = /** @type {Element} */ (byPath.get(path));
      element.dependsOn = [...(element.dependsOn ?? []), ...add];
      this.added.push([element, add]);
    }
    for (const warning of warnings) this.library.Annotations.of(home).addWarning(warning);
  }

  /** Writes the rules into the stack, for `keylatch-terraform` to find. Returns warnings. */
  carryApplyRules() {
    if (this.applyRules === null) return [];
    const { TERRAFORM_BINARY_NAME: binary_name, SYNTH_HCL_OUTPUT: hcl } = this.host.env;
    const writes_hcl = hcl === "true" || hcl === "1";
    const at_apply = { rules: this.applyRules, binary_name, writes_hcl };
    /** @type {{ overrides: object, warnings: string[] }} */
    const { overrides, warnings } = this.host.ask({ at_apply });
    for (const [path, value] of Object.entries(overrides)) this.stack.addOverride(path, value);
    return warnings;
  }

  /**
   * Warns of carried rules that match nothing in the whole app. Only the last stack of a synth can
   * tell, since the aspects of the others have run by then.
   * @returns {string[]}
   */
  checkApplyRules() {
    if (this.applyRules?.length) {
      const config = /** @type {{ resource?: object, module?: object }} */ (
        this.stack.toTerraform()
      );
      const types = Object.keys(config.resource ?? {});
      this.carrier = { rules: this.applyRules, types, has_modules: config.module !== undefined };
    }
    const tree = treeOf(this.stack);
    if (tree.comparison?.fresh.size) return [];
    const unmatched = [...tree.hooks.values()].flatMap((hook) => hook.carrier ?? []);
    if (unmatched.length === 0) return [];
    /** @type {{ warnings: string[] }} */
    const { warnings } = this.host.ask({ unmatched });
    return warnings;
  }

  /** Lets the stack find the project's `keylatch.json`, wherever it is synthesized. */
  linkToProject() {
    const { id, root } = this.stack.node;
    const { outdir } = /** @type {{ outdir?: string }} */ (root);
    if (outdir) this.host.ask({ link_to_project: `${outdir}/stacks/${id}` });
  }

  /**
   * Makes this stack depend on those that it is linked to, and returns its warnings.
   * @param {object} request
   */
  compareStacks(request) {
    const tree = treeOf(this.stack);
    if (!tree.comparison?.fresh.has(this)) tree.comparison = this.compareAll(tree, request);
    tree.comparison.fresh.delete(this);
    const own = tree.comparison.stacks[this.stack.node.path];
    for (const other of tree.hooks.keys()) {
      if (own?.depends_on.includes(other.node.path)) this.stack.addDependency(other);
    }
    return own?.warnings ?? [];
  }

  /**
   * @param {Tree} tree
   * @param {object} request
   * @returns {Comparison}
   */
  compareAll(tree, request) {
    const inScope = tree.scopes.flatMap((scope) => stacksIn(scope, this.library));
    const missed = inScope.find((stack) => !tree.hooks.get(stack)?.isSerialized);
    if (missed) {
      const why =
        "this stack would not be ordered; call serialize after every stack has been added";
      throw new this.host.OrderError(`${missed.node.path}: ${why}`);
    }
    const others = [...tree.hooks.values()].filter((hook) => hook !== this);
    const stacks = [request, ...others.map((hook) => hook.request())];
    const compare_stacks = { stacks, link_option: this.host.linkOption };
    return { fresh: new Set(others), stacks: this.host.ask({ compare_stacks }) };
  }
}

module.exports = { addGroup, addRules };
