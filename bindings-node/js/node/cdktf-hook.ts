// Runs the ordering pass when a stack is synthesized. `_cdktf_hook.py` is its twin.

import { createRequire } from "node:module";
import { join } from "node:path";
import { OrderError } from "../errors.js";
import { loadAddon } from "./addon.js";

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
  dependsOn(other: Stack): boolean;
  addDependency(other: Stack): void;
}

interface Element extends TreeNode {
  dependsOn?: string[] | undefined;
  overrideLogicalId(id: string): void;
  addOverride(path: string, value: unknown): void;
}

interface Library {
  TerraformStack: (new () => Stack) & {
    of(of: TreeNode): Stack;
    isStack(is: unknown): is is Stack;
  };
  TerraformResource: new (scope: TreeNode, id: string, config: object) => Element;
  Aspects: { of(scope: TreeNode): { add(aspect: { visit(node: TreeNode): void }): void } };
  Annotations: { of(scope: TreeNode): { addWarning(message: string): void } };
  Token: { isUnresolved(value: unknown): boolean };
}

interface Survey {
  hooks: Hook[];
  /** Those that have not used it yet. A hook that comes a second time starts the next synth. */
  fresh: Set<Hook>;
  shared: [key: string, stacks: number[]][];
  unused: string[][];
}

interface Tree {
  /** What `serialize` was given. */
  scopes: TreeNode[];
  hooks: Map<Stack, Hook>;
  survey?: Survey;
}

const trees = new WeakMap<TreeNode, Tree>();

export function treeOf({ node: { root } }: TreeNode): Tree {
  const tree = trees.get(root) ?? { scopes: [], hooks: new Map() };
  trees.set(root, tree);
  return tree;
}

export function hookFor(stack: Stack): Hook {
  const { hooks } = treeOf(stack);
  const hook = hooks.get(stack) ?? new Hook(stack);
  hooks.set(stack, hook);
  return hook;
}

export function stacksIn(scope: TreeNode): Stack[] {
  return scope.node.findAll().filter(libraryOf(scope).TerraformStack.isStack);
}

export function ask<Answer>(question: object): Answer {
  const answer = JSON.parse(loadAddon().answer(JSON.stringify(question)));
  if (answer.errors) throw new OrderError(answer.errors.join("\n"));
  return answer;
}

/** The copy of `cdktf` or `cdktn` that made this tree. Another copy's aspects would never run. */
export function libraryOf(construct: TreeNode): Library {
  for (const { constructor: made } of construct.node.scopes.reverse()) {
    for (let type = made; type; type = Object.getPrototypeOf(type)) {
      const fqn = Object.getOwnPropertyDescriptor(type, Symbol.for("jsii.rtti"))?.value.fqn ?? "";
      const [, name, kind] = /^(cdkt[fn])\.(App|TerraformStack)$/.exec(fqn) ?? [];
      if (!name || !kind) continue;
      for (const load of [require, createRequire(join(process.cwd(), "app.js"))]) {
        try {
          if (load(name)[kind] === type) return load(name);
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
  linked = false;
  private readonly library: Library;
  private readonly marker: TreeNode;
  /** What the last synth added, to be taken away before the next. */
  private temporary: TreeNode[] = [];
  private added: [Element, string[]][] = [];

  constructor(private readonly stack: Stack) {
    this.library = libraryOf(stack);
    this.marker = this.child(stack, "keylatch-order", () => this.arm());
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

  private question(): object {
    const { stack, rules, groups } = this;
    return { name: stack.node.path, config: stack.toTerraform(), rules, groups };
  }

  private run(): void {
    const question = this.question();
    const { gates, edges, warnings } = ask<Ordering>({ order: question });
    warnings.push(...this.compareStacks(question));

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

  /** Links this stack to those that share a key with it, or returns warnings. */
  private compareStacks(question: object): string[] {
    const { hooks, shared, unused } = this.survey(question);
    const own = hooks.indexOf(this);
    const warnings = [...(unused[own] ?? [])];
    for (const [key, indexes] of shared.filter(([, indexes]) => indexes.includes(own))) {
      for (const { stack, linked } of hooks.filter(
        (_, index) => index < own && indexes.includes(index),
      )) {
        if (this.stack.dependsOn(stack) || stack.dependsOn(this.stack)) continue;
        if (this.linked || linked) {
          this.stack.addDependency(stack);
        } else {
          warnings.push(
            `stacks ${stack.node.path} and ${this.stack.node.path} share the key ` +
              `${JSON.stringify(key)}, and can overlap if deployed together; ` +
              "pass stackDependencies: true to serialize",
          );
        }
      }
    }
    return warnings;
  }

  private survey(question: object): Survey {
    const tree = treeOf(this.stack);
    if (tree.survey?.fresh.delete(this)) return tree.survey;
    const missed = tree.scopes.flatMap(stacksIn).find((stack) => !tree.hooks.get(stack)?.rules);
    if (missed) {
      const advice = "call serialize after every stack has been added";
      throw new OrderError(`${missed.node.path}: this stack would not be ordered; ${advice}`);
    }
    const hooks = [...tree.hooks.values()].sort((a, b) =>
      a.stack.node.path < b.stack.node.path ? -1 : 1,
    );
    const survey = hooks.map((hook) => (hook === this ? question : hook.question()));
    const fresh = new Set(hooks.filter((hook) => hook !== this));
    tree.survey = { ...ask<Pick<Survey, "shared" | "unused">>({ survey }), hooks, fresh };
    return tree.survey;
  }
}
