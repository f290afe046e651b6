// Runs the ordering pass when a stack is synthesized. `_cdktf_hook.py` is its twin.

import { OrderError } from "../errors.js";
import type { Ask } from "./ask.js";

/** As much of `constructs` and `cdktf` as is used here. */
export interface TreeNode {
  node: {
    id: string;
    path: string;
    root: TreeNode;
    scope: TreeNode | undefined;
    scopes: TreeNode[];
    children: TreeNode[];
    findAll(): TreeNode[];
    tryRemoveChild(id: string): boolean;
  };
}

interface Stack extends TreeNode {
  toTerraform(): unknown;
  dependencies: Stack[];
  addOverride(path: string, value: unknown): void;
  addDependency(other: Stack): void;
}

interface Element extends TreeNode {
  dependsOn?: string[] | undefined;
  overrideLogicalId(id: string): void;
  addOverride(path: string, value: unknown): void;
}

export interface Library {
  TerraformStack: (new () => Stack) & {
    of(of: TreeNode): Stack;
    isStack(is: unknown): is is Stack;
  };
  TerraformResource: new (scope: TreeNode, id: string, config: object) => Element;
  Aspects: { of(scope: TreeNode): { add(aspect: { visit(node: TreeNode): void }): void } };
  Annotations: { of(scope: TreeNode): { addWarning(message: string): void } };
  Token: { isUnresolved(value: unknown): boolean };
}

interface CrossStackReport {
  /** Those that have not used it yet. A hook that comes a second time starts the next synth. */
  fresh: Set<Hook>;
  stacks: Record<string, { depends_on: string[]; warnings: string[] }>;
}

interface Tree {
  /** What `serialize` was given. */
  scopes: TreeNode[];
  hooks: Map<Stack, Hook>;
  report?: CrossStackReport;
}

const trees = new WeakMap<TreeNode, Tree>();

export function treeOf({ node: { root } }: TreeNode): Tree {
  const tree = trees.get(root) ?? { scopes: [], hooks: new Map() };
  trees.set(root, tree);
  return tree;
}

export function hookFor(stack: Stack, library: Library, ask: Ask): Hook {
  const { hooks } = treeOf(stack);
  const hook = hooks.get(stack) ?? new Hook(stack, library, ask);
  hooks.set(stack, hook);
  return hook;
}

export function stacksIn(scope: TreeNode, library: Library): Stack[] {
  return scope.node.findAll().filter(library.TerraformStack.isStack);
}

/** The copy of `cdktf` or `cdktn` that made this tree. Another copy's aspects would never run. */
export function libraryOf(
  construct: TreeNode,
  loaders: readonly ((name: string) => unknown)[],
): Library {
  for (const { constructor: made } of construct.node.scopes.reverse()) {
    for (let type = made; type; type = Object.getPrototypeOf(type)) {
      const fqn = Object.getOwnPropertyDescriptor(type, Symbol.for("jsii.rtti"))?.value.fqn ?? "";
      const [, name, kind] = /^(cdkt[fn])\.(App|TerraformStack)$/.exec(fqn) ?? [];
      if (!name || !kind) continue;
      for (const load of loaders) {
        try {
          if ((load(name) as Record<string, unknown>)[kind] === type) return load(name) as Library;
        } catch {
          // It is not installed there.
        }
      }
      throw new OrderError(`keylatch cannot load the ${name} that this app uses; install one copy`);
    }
  }
  throw new TypeError("this construct is not part of a cdktf or cdktn app");
}

interface Ordering {
  gates: [name: string, input: string][];
  edges: { path: string; add: string[] }[];
  warnings: string[];
}

class Hook {
  rules: unknown[] | null = null;
  groups: object[] = [];
  /** The rules to lock by inside `terraform apply`. */
  applyRules: unknown[] | null = null;
  linked = false;
  allowsDeferredReads = false;
  private readonly marker: TreeNode;
  /** What the last synth added, to be taken away before the next. */
  private temporary: TreeNode[] = [];
  private added: [Element, string[]][] = [];

  constructor(
    private readonly stack: Stack,
    private readonly library: Library,
    private readonly ask: Ask,
  ) {
    this.marker = this.child(stack, "keylatch-order", () => this.arm());
  }

  get isSerialized(): boolean {
    return this.rules !== null || this.applyRules !== null;
  }

  private get hasEdges(): boolean {
    return this.rules !== null || this.groups.length > 0;
  }

  /** A plain construct, which calls `onVisit` when aspects reach it. */
  private child(scope: TreeNode, id: string, onVisit?: () => void): TreeNode {
    const Construct = Object.getPrototypeOf(this.library.TerraformStack);
    const child: TreeNode = new Construct(scope, id);
    if (onVisit)
      this.library.Aspects.of(child).add({ visit: (node) => node === child && onVisit() });
    return child;
  }

  /** The pass must see what other aspects do, so it runs from the very end of the tree. */
  private arm(): void {
    for (const { node } of this.temporary) node.scope?.node.tryRemoveChild(node.id);
    for (const [element, added] of this.added) {
      const own = element.dependsOn?.slice() ?? [];
      for (const entry of added.filter((each) => own.includes(each)))
        own.splice(own.lastIndexOf(entry), 1);
      element.dependsOn = own.length > 0 ? own : undefined;
    }
    this.added = [];
    const last = this.stack.node.children.at(-1) ?? this.marker;
    let armed = true;
    const once = (): void => {
      if (armed) this.run();
      armed = false;
    };
    this.temporary = [this.child(last, "keylatch-order-end", once)];
  }

  private request(): object {
    const { stack, rules, groups, linked, allowsDeferredReads } = this;
    const config = this.hasEdges ? stack.toTerraform() : {};
    const dependencies = dependenciesOf(stack);
    return {
      name: stack.node.path,
      config,
      rules,
      groups,
      linked,
      dependencies,
      allow_deferred_reads: allowsDeferredReads,
    };
  }

  private run(): void {
    const request = this.request();
    const { gates, edges, warnings } = this.ask<Ordering>({ order: request });
    warnings.push(...this.compareStacks(request), ...this.carryApplyRules());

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
      const element = byPath.get(path) as Element;
      element.dependsOn = [...(element.dependsOn ?? []), ...add];
      this.added.push([element, add]);
    }
    for (const warning of warnings) this.library.Annotations.of(home).addWarning(warning);
  }

  /** Writes the rules into the stack, for `keylatch-terraform` to find. Returns warnings. */
  private carryApplyRules(): string[] {
    if (this.applyRules === null) return [];
    const { TERRAFORM_BINARY_NAME: binary_name, SYNTH_HCL_OUTPUT: hcl } = process.env;
    const at_apply = {
      rules: this.applyRules,
      binary_name,
      writes_hcl: hcl === "true" || hcl === "1",
    };
    const { overrides, warnings } = this.ask<{ overrides: object; warnings: string[] }>({
      at_apply,
    });
    for (const [path, value] of Object.entries(overrides)) this.stack.addOverride(path, value);
    return warnings;
  }

  /** Makes this stack depend on those that it is linked to, and returns its warnings. */
  private compareStacks(request: object): string[] {
    const tree = treeOf(this.stack);
    if (!tree.report?.fresh.delete(this)) {
      const inScope = tree.scopes.flatMap((scope) => stacksIn(scope, this.library));
      const missed = inScope.find((stack) => !tree.hooks.get(stack)?.isSerialized);
      if (missed) {
        const advice = "call serialize after every stack has been added";
        throw new OrderError(`${missed.node.path}: this stack would not be ordered; ${advice}`);
      }
      const others = [...tree.hooks.values()].filter((hook) => hook !== this);
      const stacks = [request, ...others.map((hook) => hook.request())];
      const compared = this.ask<CrossStackReport["stacks"]>({
        compare_stacks: { stacks, link_option: "stackDependencies: true" },
      });
      tree.report = { fresh: new Set(others), stacks: compared };
    }
    const own = tree.report.stacks[this.stack.node.path];
    for (const other of tree.hooks.keys()) {
      if (own?.depends_on.includes(other.node.path)) this.stack.addDependency(other);
    }
    return own?.warnings ?? [];
  }
}

/** The paths of the stacks that this one depends on, directly or not. */
function dependenciesOf(stack: Stack): string[] {
  const all = new Set(stack.dependencies);
  for (const each of all) for (const further of each.dependencies) all.add(further);
  return [...all].map((each) => each.node.path);
}
