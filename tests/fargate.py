"""moto for AWS, behind a proxy that runs each ECS task's command on a host of its own."""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import boto3

from hosts import free_port
from servers import WITH_OUR_SCRIPTS, proxy, running, wait_for_port


@contextmanager
def fargate(folder, bridge, hosts, monkeypatch):
    endpoint, free = f"http://127.0.0.1:{(port := free_port())}", list(hosts)
    ec2, ecs, iam = (boto3.client(it, endpoint_url=endpoint) for it in ("ec2", "ecs", "iam"))
    cloud, by_arn = SimpleNamespace(tasks=[]), {}

    def start(asked):
        namespace, address = free.pop(0)
        definition = ecs.describe_task_definition(taskDefinition=asked["taskDefinition"])["taskDefinition"]
        policies = iam.list_attached_role_policies(RoleName=definition["taskRoleArn"].rpartition("/")[2])
        interface = ec2.create_network_interface(SubnetId=cloud.subnet, PrivateIpAddress=address)[
            "NetworkInterface"
        ]
        task = {
            "command": (command := asked["overrides"]["containerOverrides"][0]["command"]),
            "network": asked["networkConfiguration"]["awsvpcConfiguration"],
            "policies": [it["PolicyName"] for it in policies["AttachedPolicies"]],
            "interface": interface["NetworkInterfaceId"],
            "stopped": False,
            "process": stack.enter_context(ExitStack()),
        }
        line = ["ip", "netns", "exec", namespace, *command]
        task["process"].enter_context(running(line, cwd=folder, env=WITH_OUR_SCRIPTS))
        cloud.tasks.append(task)
        by_arn[arn := f"task/{namespace}"] = task
        return arn

    def described(arn):
        details = [{"name": "networkInterfaceId", "value": by_arn[arn]["interface"]}]
        status = "STOPPED" if by_arn[arn]["stopped"] else "RUNNING"
        attachments = [{"type": "ElasticNetworkInterface", "details": details}]
        return {"taskArn": arn, "lastStatus": status, "attachments": attachments}

    def treat(request, forward):
        action = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        if action not in ("RunTask", "DescribeTasks", "StopTask", "ListAccountSettings"):
            return forward()
        asked = json.loads(request.body)
        if action == "StopTask":
            by_arn[asked["task"]]["stopped"] = True
            by_arn[asked["task"]]["process"].close()
        arns = [start(asked)] if action == "RunTask" else asked.get("tasks", [])
        reply = {"tasks": list(map(described, arns)), "settings": [{"value": "enabled"}]}
        return 200, {}, json.dumps(reply).encode()

    def left():
        clusters = ecs.describe_clusters(clusters=ecs.list_clusters()["clusterArns"])["clusters"]
        found = [it["clusterName"] for it in clusters if it["status"] == "ACTIVE"]
        definitions = ecs.list_task_definitions(status="ACTIVE")["taskDefinitionArns"]
        return found + definitions + [it["RoleName"] for it in iam.list_roles()["Roles"]]

    with ExitStack() as stack:
        environment = WITH_OUR_SCRIPTS | {"MOTO_IAM_LOAD_MANAGED_POLICIES": "true"}
        stack.enter_context(
            running(
                ["moto_server", "-H", "127.0.0.1", "-p", port], env=environment, stderr=subprocess.DEVNULL
            )
        )
        wait_for_port(port)
        network = f"{bridge.rpartition('.')[0]}.0/24"
        cloud.vpc, cloud.left = ec2.create_vpc(CidrBlock=network)["Vpc"]["VpcId"], left
        cloud.subnet = ec2.create_subnet(VpcId=cloud.vpc, CidrBlock=network)["Subnet"]["SubnetId"]
        cloud.group = ec2.create_security_group(GroupName="dask", Description="dask", VpcId=cloud.vpc)[
            "GroupId"
        ]
        monkeypatch.setenv("AWS_ENDPOINT_URL", stack.enter_context(proxy(endpoint, treat)))
        yield cloud
