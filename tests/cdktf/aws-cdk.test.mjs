import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import * as cdk from "aws-cdk-lib";
import { Annotations, Match, Template } from "aws-cdk-lib/assertions";
import * as ec2 from "aws-cdk-lib/aws-ec2";
import * as sqs from "aws-cdk-lib/aws-sqs";
import { serialize, serializeResources } from "keylatch/aws-cdk";
import { scratch } from "../runtimes/support.mjs";

const rules = [{ type: "AWS::EC2::Route", key: "RouteTableId" }];

function setUp() {
  const app = new cdk.App({ outdir: scratch() });
  return { app, stack: new cdk.Stack(app, "s") };
}

const route = (scope, id, routeTableId = "rtb-1") =>
  new ec2.CfnRoute(scope, id, {
    routeTableId,
    destinationCidrBlock: "10.0.0.0/16",
    gatewayId: "igw-1",
  });

function edges(stack) {
  const resources = Object.entries(Template.fromStack(stack).toJSON().Resources);
  return Object.fromEntries(
    resources.flatMap(([id, { DependsOn }]) => (DependsOn ? [[id, DependsOn]] : [])),
  );
}

const warnings = (stack) =>
  Annotations.fromStack(stack)
    .findWarning("*", Match.stringLikeRegexp("^keylatch"))
    .map(({ entry }) => entry.data);

test("one parent's children form a chain, and only DependsOn changes", () => {
  const [plain, ordered] = [setUp(), setUp()];
  serialize(ordered.app, { rules });
  serialize(ordered.app, { rules });
  for (const { stack } of [plain, ordered]) {
    for (const id of ["C", "A", "B"]) route(stack, id);
    route(stack, "Other", "rtb-2");
  }
  assert.deepEqual(edges(ordered.stack), { B: ["A"], C: ["B"] });
  const text = ({ stack }) =>
    JSON.stringify(Template.fromStack(stack).toJSON(), (name, value) =>
      name === "DependsOn" ? undefined : value,
    );
  assert.equal(text(ordered), text(plain));
  assert.deepEqual(warnings(ordered.stack), []);
});

test("every kind of reference is respected, and raw overrides count", () => {
  const references = [
    (a) => a.addPropertyOverride("GatewayId", { Ref: "B" }),
    (a) => a.addPropertyOverride("GatewayId", { "Fn::GetAtt": ["B", "CidrBlock"] }),
    (a) => a.addPropertyOverride("GatewayId", { "Fn::Sub": `x-\${B.CidrBlock}` }),
    (a) => a.addOverride("DependsOn", "B"),
    (a, b) => a.node.addDependency(b),
  ];
  for (const [index, refer] of references.entries()) {
    const { stack } = setUp();
    const [a, b] = [route(stack, "A"), route(stack, "B", "overridden")];
    b.addPropertyOverride("RouteTableId", "rtb-1");
    refer(a, b);
    serialize(stack, { rules });
    // The first three imply their edge. Were the reference missed, B would depend on A.
    assert.deepEqual(Object.entries(edges(stack)).flat(2), index < 3 ? [] : ["A", "B"]);
  }
});

test("a resource that a condition leaves out does not break its chain", () => {
  const { stack } = setUp();
  const [, b] = ["A", "B", "C"].map((id) => route(stack, id));
  b.cfnOptions.condition = new cdk.CfnCondition(stack, "Maybe", {
    expression: cdk.Fn.conditionEquals(cdk.Aws.REGION, "eu-west-1"),
  });
  serialize(stack, { rules });
  assert.deepEqual(edges(stack), { B: ["C"], C: ["A"] });
});

test("a list takes L1 and L2 constructs, with a limit", () => {
  const { stack } = setUp();
  const listed = [route(stack, "A"), route(stack, "B"), new sqs.Queue(stack, "Queue")];
  serializeResources(listed, { key: "workspace", limit: 2 });
  assert.deepEqual(edges(stack), { Queue4A7E3555: ["A"] });
  assert.throws(() => serializeResources([stack], { key: "k" }), /does not stand for one resource/);
  assert.throws(() => serializeResources(listed, { key: listed[0].ref }), /token/);
  assert.throws(() => serialize(stack, { rules: [{ type: "x" }] }), { name: "OrderError" });
});

test("every template's asset hash is that of its content, in nested and later stacks too", () => {
  const { app } = setUp();
  serialize(app, { rules });
  const later = new cdk.Stack(app, "later");
  const nested = new cdk.NestedStack(later, "nested");
  for (const id of "AB") [later, nested].map((scope) => route(scope, id, scope.node.id));
  assert.deepEqual([edges(later), edges(nested)], [{ B: ["A"] }, { B: ["A"] }]);
  const read = (name) => readFileSync(join(app.outdir, name), "utf8");
  const assets = Object.entries(JSON.parse(read("later.assets.json")).files);
  assert.equal(assets.length, 2);
  for (const [hash, { source }] of assets) {
    assert(read(source.path).includes("DependsOn"));
    // CDK hashes a nested template without its indentation.
    const text = source.path.includes("nested")
      ? JSON.stringify(JSON.parse(read(source.path)))
      : read(source.path);
    assert.equal(hash, createHash("sha256").update(text).digest("hex"));
  }
});

test("stacks that share a key get a warning, unless one waits for the other", () => {
  for (const isLinked of [false, true]) {
    const { app, stack } = setUp();
    const table = new ec2.CfnRouteTable(stack, "Table", { vpcId: "vpc-1" });
    const [one, two] = ["one", "two"].map((id) => new cdk.Stack(app, id));
    for (const each of [stack, one, two]) route(each, "A", table.ref);
    if (isLinked) two.node.addDependency(one);
    serialize(app, { rules });
    assert.deepEqual([...warnings(stack), ...warnings(one)], []);
    assert.match(
      warnings(two).join(),
      isLinked ? /^$/ : /^keylatch: stacks one and two share the key/,
    );
  }
});

test("a nested stack that shares its parent's key, a loop and an idle rule get warnings", () => {
  const { stack } = setUp();
  const table = new ec2.CfnRouteTable(stack, "Table", { vpcId: "vpc-1" });
  for (const scope of [stack, new cdk.NestedStack(stack, "nested")]) route(scope, "A", table.ref);
  const looped = {
    "Route&{N}": { Type: "AWS::EC2::Route", Properties: { RouteTableId: "rtb-1" } },
  };
  const loop = Object.assign(new cdk.CfnOutput(stack, "Loop", { value: "" }), {
    _toCloudFormation: () => ({ Resources: { "Fn::ForEach::Routes": ["N", ["1", "2"], looped] } }),
  });
  serialize(loop.stack, { rules: [...rules, { type: "AWS::EC2::Rout", key: "Id" }] });
  const said = warnings(stack).join("\n");
  for (const expected of [/share the key/, /Fn::ForEach/, /"AWS::EC2::Rout" matches no resource/])
    assert.match(said, expected);
});

test("a nested stack gets the warning however it is told of the key", () => {
  const imported = () => cdk.Fn.importValue("table");
  const output = (stack) =>
    new ec2.CfnRouteTable(new cdk.NestedStack(stack, "owner"), "Table", { vpcId: "vpc-1" }).ref;
  for (const makeTable of [() => "rtb-9", imported, output]) {
    const { app, stack } = setUp();
    const table = makeTable(stack);
    const nested = new cdk.NestedStack(stack, "nested", { parameters: { Table: table } });
    route(stack, "A", table);
    route(nested, "A", new cdk.CfnParameter(nested, "Table").valueAsString);
    serialize(app, { rules });
    assert.match(warnings(stack).join(), /share the key/);
  }
});

test("a stage that comes after the call is an error, and never left unordered", () => {
  const { app } = setUp();
  serialize(app, { rules });
  route(new cdk.Stack(new cdk.Stage(app, "stage"), "late"), "A");
  assert.throws(() => app.synth(), /stage\/late would not be ordered/);
});
