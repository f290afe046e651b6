// Three routes on one table, and three Fargate profiles on one cluster, each in a chain.
//
// The profiles have a built-in rule. SERIALIZE=no leaves the template as CDK makes it.

import { App, aws_ec2, aws_eks, CfnParameter, Stack } from "aws-cdk-lib";
import { serialize } from "keylatch/aws-cdk";

const app = new App();
const stack = new Stack(app, "network");
const parameter = (name: string): string => new CfnParameter(stack, name).valueAsString;
const gatewayId = parameter("Gateway");
const clusterName = parameter("Cluster");
const role = parameter("Role");
const table = new aws_ec2.CfnRouteTable(stack, "Table", { vpcId: parameter("Vpc") });

for (const n of [0, 1, 2]) {
  new aws_ec2.CfnRoute(stack, `Route${n}`, {
    routeTableId: table.ref,
    destinationCidrBlock: `10.${n}.0.0/16`,
    gatewayId,
  });
  new aws_eks.CfnFargateProfile(stack, `Profile${n}`, {
    clusterName,
    podExecutionRoleArn: role,
    selectors: [{ namespace: `team-${n}` }],
  });
}

if (process.env.SERIALIZE !== "no")
  serialize(app, { rules: [{ type: "AWS::EC2::Route", key: "RouteTableId" }] });
app.synth();
