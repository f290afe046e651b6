// Jobs on several security groups each describe a group, then open its next free port.
//
// Usage: race.js ENDPOINT GROUPS JOBS_PER_GROUP LATENCY_MS. Prints one line of JSON for each way.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { EC2 } from "@aws-sdk/client-ec2";
import { Locks } from "keylatch";

const [groupCount, jobsPerGroup, latencyMs] = process.argv.slice(3).map(Number);
const FIRST_PORT = 8000;

const ec2 = new EC2({
  endpoint: process.argv[2],
  region: "us-east-1",
  credentials: { accessKeyId: "demo", secretAccessKey: "demo" },
  defaultsMode: "standard",
  maxAttempts: 1,
});
ec2.middlewareStack.add((next) => (call) => next(call).finally(() => sleep(latencyMs)));

async function openPorts(group: string): Promise<number[]> {
  const { SecurityGroups } = await ec2.describeSecurityGroups({ GroupIds: [group] });
  return (SecurityGroups?.[0].IpPermissions ?? []).map((rule) => rule.FromPort ?? 0).sort();
}

async function openNextPort(group: string): Promise<void> {
  const port = FIRST_PORT + (await openPorts(group)).length;
  const rule = { IpProtocol: "tcp", FromPort: port, ToPort: port, CidrIp: "10.0.0.0/8" };
  await ec2.authorizeSecurityGroupIngress({ GroupId: group, ...rule });
}

async function race(way: string, job: (group: string) => Promise<void>): Promise<void> {
  const groups: string[] = [];
  while (groups.length < groupCount) {
    const made = await ec2.createSecurityGroup({ GroupName: randomUUID(), Description: "demo" });
    groups.push(made.GroupId ?? "");
  }

  let errors = 0;
  const countDuplicate = (error: Error): void => {
    if (error.name !== "InvalidPermission.Duplicate") throw error;
    errors++;
  };
  const jobs = Array.from({ length: jobsPerGroup }, () => groups).flat();
  const start = performance.now();
  await Promise.all(jobs.map((group) => job(group).catch(countDuplicate)));
  const seconds = (performance.now() - start) / 1000;

  const expected = Array.from({ length: jobsPerGroup }, (_, index) => FIRST_PORT + index);
  const actual = await Promise.all(groups.map(openPorts));
  const wrong = actual.filter((ports) => ports.join() !== expected.join()).length;
  console.log(JSON.stringify({ way, errors, wrong, seconds }));
}

async function main(): Promise<void> {
  const locks = new Locks();
  await race("no lock", openNextPort);
  await race("one global lock", (group) => locks.run("everything", () => openNextPort(group)));
  await race("a lock per group", (group) => locks.run(group, () => openNextPort(group)));
}

main();
