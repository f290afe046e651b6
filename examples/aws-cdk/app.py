"""Three routes on one table, and three Fargate profiles on one cluster, each in a chain.

The profiles have a built-in rule. SERIALIZE=no leaves the template as CDK makes it.
"""

import os

from aws_cdk import App, CfnParameter, Stack, aws_ec2, aws_eks
from keylatch.aws_cdk import serialize

app = App()
stack = Stack(app, "network")
vpc, gateway, cluster, role = (
    CfnParameter(stack, name).value_as_string for name in ("Vpc", "Gateway", "Cluster", "Role")
)
table = aws_ec2.CfnRouteTable(stack, "Table", vpc_id=vpc)

for n in range(3):
    aws_ec2.CfnRoute(
        stack,
        f"Route{n}",
        route_table_id=table.ref,
        destination_cidr_block=f"10.{n}.0.0/16",
        gateway_id=gateway,
    )
    selector = aws_eks.CfnFargateProfile.SelectorProperty(namespace=f"team-{n}")
    aws_eks.CfnFargateProfile(
        stack,
        f"Profile{n}",
        cluster_name=cluster,
        pod_execution_role_arn=role,
        selectors=[selector],
    )

if os.environ.get("SERIALIZE") != "no":
    serialize(app, rules=[{"type": "AWS::EC2::Route", "key": "RouteTableId"}])
app.synth()
