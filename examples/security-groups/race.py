"""Jobs on several security groups each describe a group, then open its next free port.

Usage: race.py ENDPOINT GROUPS JOBS_PER_GROUP LATENCY_MS. Prints one line of JSON for each way.
"""

import json
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from threading import Barrier

import boto3
import keylatch
from botocore.config import Config
from botocore.exceptions import ClientError

endpoint = sys.argv[1]
group_count, jobs_per_group, latency_ms = map(int, sys.argv[2:])
FIRST_PORT = 8000

ec2 = boto3.client(
    "ec2",
    endpoint_url=endpoint,
    region_name="us-east-1",
    aws_access_key_id="demo",
    aws_secret_access_key="demo",
    config=Config(retries={"total_max_attempts": 1}, max_pool_connections=100, proxies={}),
)
ec2.meta.events.register("after-call", lambda **_: time.sleep(latency_ms / 1000))


def open_ports(group: str) -> list[int]:
    [found] = ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"]
    return sorted(rule["FromPort"] for rule in found["IpPermissions"])


def open_next_port(group: str) -> None:
    port = FIRST_PORT + len(open_ports(group))
    ec2.authorize_security_group_ingress(
        GroupId=group, IpProtocol="tcp", FromPort=port, ToPort=port, CidrIp="10.0.0.0/8"
    )


def race(way: str, lock_for: Callable[[str], AbstractContextManager[object]]) -> None:
    groups = [
        ec2.create_security_group(GroupName=str(uuid.uuid4()), Description="demo")["GroupId"]
        for _ in range(group_count)
    ]
    jobs = groups * jobs_per_group
    together = Barrier(len(jobs))

    def job(group: str) -> bool:
        together.wait()
        try:
            with lock_for(group):
                open_next_port(group)
        except ClientError as error:
            if error.response["Error"]["Code"] != "InvalidPermission.Duplicate":
                raise
            return False
        return True

    start = time.perf_counter()
    with ThreadPoolExecutor(len(jobs)) as pool:
        errors = list(pool.map(job, jobs)).count(False)
    seconds = time.perf_counter() - start
    expected = list(range(FIRST_PORT, FIRST_PORT + jobs_per_group))
    wrong = sum(open_ports(group) != expected for group in groups)
    print(
        json.dumps({"way": way, "errors": errors, "wrong": wrong, "seconds": seconds}), flush=True
    )


locks = keylatch.Locks()
race("no lock", lambda group: nullcontext())
race("one global lock", lambda group: locks.lock("everything"))
race("a lock per group", lambda group: locks.lock(group))
