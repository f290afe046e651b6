import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { OrderError } from "keylatch";
import { serialize, serializeResources } from "keylatch/cdktf";
import { scratch } from "../runtimes/support.mjs";

const require = createRequire(import.meta.url);
const rules = [{ type: "kid", key: "parent" }];

function edges(json, type = "kid") {
  const short = (entry) => (entry.startsWith("terraform_data.") ? "gate" : entry);
  const bodies = Object.entries(JSON.parse(json).resource[type]);
  return Object.fromEntries(
    bodies.map(([name, body]) => [name, (body.depends_on ?? []).map(short)]),
  );
}

for (const library of ["cdktf", "cdktn"]) {
  const cdk = require(library);
  const { Testing } = cdk;

  function setUp(options) {
    const app = new cdk.App({ outdir: scratch(), ...options });
    const manifest = () => JSON.parse(readFileSync(join(app.outdir, "manifest.json"))).stacks;
    return { app, manifest, stack: new cdk.TerraformStack(app, "s") };
  }

  function kid(scope, id, parent = "p", config = {}) {
    const resource = new cdk.TerraformResource(scope, id, {
      terraformResourceType: "kid",
      ...config,
    });
    resource.addOverride("parent", parent);
    return resource;
  }

  test(`${library}: it sees later resources and aspects, and keeps the user's edges`, () => {
    const { stack } = setUp();
    serialize(stack, { rules });
    const other = kid(stack, "other", "q");
    kid(stack, "b").addOverride("depends_on", ["kid.other"]);
    const a = kid(stack, "a", "set by an aspect", { dependsOn: [other] });
    cdk.Aspects.of(stack).add({ visit: (node) => node === a && a.addOverride("parent", "p") });
    const expected = { a: ["kid.other", "gate"], b: ["kid.a", "kid.other"], other: ["gate"] };
    assert.deepEqual(edges(Testing.synth(stack)), expected);
    assert.deepEqual(edges(Testing.synth(stack)), expected);
    stack.node.tryRemoveChild("a");
    assert.deepEqual(edges(Testing.synth(stack)), { b: ["gate", "kid.other"], other: ["gate"] });
  });

  test(`${library}: HCL output and skipValidation are ordered too`, () => {
    const { app, stack } = setUp({ skipValidation: true });
    serializeResources([kid(stack, "b"), kid(stack, "a")], { key: "k" });
    app.synth();
    const json = readFileSync(join(app.outdir, "stacks/s/cdk.tf.json"));
    assert.deepEqual(edges(json), { a: ["gate"], b: ["kid.a"] });
    const hcl = Testing.synthHcl(stack);
    assert.match(hcl, /depends_on = \[\s*"?kid\.a"?,?\s*\]/);
    assert.match(hcl, /resource "terraform_data" "keylatch_\w+" {\s*input = "\w{64}"/);
  });

  test(`${library}: modules and data sources are refused, with the reason`, () => {
    const attempt = (make, options) => {
      const { stack } = setUp();
      serializeResources([kid(stack, "a"), make(stack)], { key: "k", ...options });
      return JSON.parse(Testing.synth(stack));
    };
    const module = (stack) => new cdk.TerraformHclModule(stack, "m", { source: "example/m/null" });
    const data = (stack) => new cdk.TerraformDataSource(stack, "d", { terraformResourceType: "t" });
    assert.throws(() => attempt(module), {
      name: "OrderError",
      message: /s\/m: .*defers its data/,
    });
    assert.throws(() => attempt(data), /s\/d: .*defers its read/);
    assert.deepEqual(attempt(module, { allowModules: true }).module.m.depends_on, ["kid.a"]);
  });

  test(`${library}: an app sees a parent that its stacks reach by reference`, () => {
    for (const stackDependencies of [false, true]) {
      const { app, manifest, stack } = setUp();
      const parent = new cdk.TerraformResource(stack, "x", { terraformResourceType: "pa" });
      kid(stack, "a", parent.getStringAttribute("id"));
      kid(new cdk.TerraformStack(app, "u"), "a", parent.getStringAttribute("id"));
      kid(new cdk.TerraformStack(app, "t"), "a", parent.getStringAttribute("name"));
      new cdk.TerraformStack(app, "empty");
      serialize(app, { rules: [...rules, { type: "typo", key: "x" }], stackDependencies });
      app.synth();
      const warnings = Object.values(manifest()).flatMap((each) => each.annotations);
      assert.deepEqual(manifest().u.dependencies, stackDependencies ? ["s", "t"] : ["s"]);
      assert.deepEqual(warnings.map(({ message }) => message.slice(0, 28)).sort(), [
        ...(stackDependencies ? [] : ["stacks t and u share the key"]),
        'the rule for "typo" matches ',
      ]);
    }
  });

  test(`${library}: a rule for the apply is unmatched only if the whole app lacks its type`, () => {
    const warningsOf = (finish) => {
      const { app, manifest } = setUp();
      const last = new cdk.TerraformStack(app, "t");
      finish(last);
      serialize(app, { rules: [...rules, { type: "typo", key: "x" }], at: "apply" });
      app.synth();
      const all = Object.values(manifest()).flatMap((each) => each.annotations);
      return all.flatMap(({ message }) => /the rule for "(\w+)"/.exec(message)?.[1] ?? []);
    };
    const byAspect = (stack) => {
      const visit = (node) => node === stack && stack.addOverride("resource.kid.a.parent", "p");
      cdk.Aspects.of(stack).add({ visit });
    };
    const inFirst = (stack) => kid(stack.node.root.node.findChild("s"), "a");
    const module = (stack) => new cdk.TerraformHclModule(stack, "m", { source: "example/m/null" });
    const found = [() => {}, inFirst, byAspect, module].map(warningsOf);
    assert.deepEqual(found, [["kid", "typo"], ["typo"], ["typo"], []]);
  });

  test(`${library}: a stack that it would miss is an error`, () => {
    const { app } = setUp({ skipValidation: true });
    serialize(app);
    new cdk.TerraformStack(app, "late");
    assert.throws(() => app.synth(), OrderError);
    assert.throws(() => serialize(new cdk.App({ outdir: scratch() })), /no stack/);
  });
}

test("the prebuilt azurerm classes need no rules", () => {
  const { TerraformStack, Testing } = require("cdktf");
  const azurerm = (name) => require(`@cdktf/provider-azurerm/lib/${name}`);
  const stack = new TerraformStack(Testing.app(), "s");
  const place = { location: "westeurope", resourceGroupName: "rg" };
  const { DatabricksWorkspace } = azurerm("databricks-workspace");
  const [one, two] = ["one", "two"].map(
    (name) => new DatabricksWorkspace(stack, name, { ...place, name, sku: "premium" }),
  );
  const tier = { accountTier: "Standard", accountReplicationType: "LRS" };
  const storage = new (azurerm("storage-account").StorageAccount)(stack, "st", {
    ...place,
    ...tier,
    name: "st",
  });
  const endpoint = (name, privateConnectionResourceId) =>
    new (azurerm("private-endpoint").PrivateEndpoint)(stack, name, {
      ...place,
      name,
      subnetId: "subnet",
      privateServiceConnection: { name, isManualConnection: false, privateConnectionResourceId },
    });
  const ui = endpoint("ui", one.id);
  endpoint("auth", one.id);
  endpoint("via", ui.privateServiceConnection.privateConnectionResourceId);
  endpoint("elsewhere", two.id);
  endpoint("blob", storage.id);
  endpoint("dfs", storage.id);
  serialize(stack);
  assert.deepEqual(edges(Testing.synth(stack), "azurerm_private_endpoint"), {
    auth: ["gate"],
    ui: ["azurerm_private_endpoint.auth"],
    via: ["azurerm_private_endpoint.ui"],
    elsewhere: ["gate"],
    blob: [],
    dfs: [],
  });
});
