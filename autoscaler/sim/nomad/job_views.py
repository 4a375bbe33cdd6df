"""Jobs, their allocations and their deployments, as Nomad's API shows them."""

from autoscaler.sim.nomad.jobs import (
    Json,
    SimAllocation,
    SimDeployment,
    SimJob,
    SimJobVersion,
    main_task,
    runs_beside_main,
    task_name,
)
from autoscaler.sim.nomad.nodes import rfc3339

# What a core is worth where there are no nodes to say.
_CORE_MHZ = 2000


def stub(job: SimJob) -> Json:
    identity = {"Namespace": job.namespace, "ID": job.id, "Type": job.type, "Status": job.status}
    parent = job.spec.get("ParentID") or ""
    return identity | {"ParentID": parent, "Stop": job.stopped, "JobModifyIndex": job.newest.index}


def version(job: SimJob, which: SimJobVersion) -> Json:
    return which.spec | {
        "Version": which.number,
        "Stable": which.stable,
        "SubmitTime": which.submit_time,
        "Status": job.status,
        "CreateIndex": job.create_index,
        "JobModifyIndex": which.index,
        "ModifyIndex": job.modify_index if which is job.newest else which.index,
    }


def scale_status(job: SimJob) -> Json:
    groups = {
        name: {
            "Desired": group.count,
            "Placed": sum(each.live for each in group.allocations),
            "Running": sum(e.status == "running" and not e.stopping for e in group.allocations),
            "Events": list(group.events) or None,
        }
        for name, group in job.groups.items()
    }
    return {
        "JobStopped": job.stopped,
        "JobCreateIndex": job.create_index,
        # Not the job's field of that name, on real Nomad either.
        "JobModifyIndex": job.modify_index,
        "TaskGroups": groups,
    }


def summary(job: SimJob) -> Json:
    queued = {name: {"Queued": group.queued} for name, group in job.groups.items()}
    return {"Summary": queued, "ModifyIndex": job.index}


def latest_deployment(job: SimJob) -> Json | None:
    return _deployment(job, job.deployment) if job.deployment else None


def deployments(job: SimJob) -> list[Json]:
    return [_deployment(job, each) for each in job.deployments]


def _deployment(job: SimJob, which: SimDeployment) -> Json:
    groups = {
        name: {
            "AutoPromote": each.update.auto_promote,
            "AutoRevert": each.update.auto_revert,
            "DesiredTotal": each.desired_total,
            "DesiredCanaries": each.desired_canaries,
            "Promoted": each.promoted,
            "PlacedAllocs": each.placed,
            "HealthyAllocs": each.healthy,
            "UnhealthyAllocs": each.unhealthy,
        }
        for name, each in which.groups.items()
    }
    return {
        "ID": which.id,
        "Namespace": job.namespace,
        "JobID": job.id,
        "JobVersion": which.version.number,
        "JobSpecModifyIndex": which.version.index,
        "JobCreateIndex": job.create_index,
        "Status": which.status,
        "StatusDescription": which.description,
        "TaskGroups": groups,
    }


def evaluations(job: SimJob) -> list[Json]:
    """Only those that still wait, for room or for the time of a reschedule."""
    slots = (each for g in job.groups.values() for each in (*g.allocations, *g.canaries))
    waiting = [
        each.followup | {"Status": "pending", "WaitUntil": rfc3339(each.followup["WaitUntil"])}
        for each in slots
        if each.followup and not each.due
    ]
    return [*waiting, job.blocked | {"Status": "blocked"}] if job.blocked else waiting


def allocations(job: SimJob) -> list[Json]:
    return [allocation_stub(each) for group in job.groups.values() for each in group.listed()]


def allocation_stub(allocation: SimAllocation) -> Json:
    judged = allocation.canary or allocation.healthy is not None
    health = {"Canary": allocation.canary, "Healthy": allocation.healthy}
    return {
        "ID": allocation.id,
        "NodeID": allocation.node_id,
        "TaskGroup": allocation.group.name,
        "JobVersion": allocation.version.number,
        "DesiredStatus": "stop" if allocation.stopping else "run",
        "ClientStatus": allocation.status,
        "NextAllocation": allocation.next_id,
        "FollowupEvalID": allocation.followup["ID"] if allocation.followup else "",
        "DeploymentStatus": health if judged else None,
        "TaskStates": _task_states(allocation),
    }


def with_kills(job: SimJob) -> list[Json]:
    """As the cluster's list has them, with their resources."""
    own = {"Namespace": job.namespace, "JobID": job.id, "JobType": job.type}
    return [
        allocation_stub(each)
        | own
        | {"CreateIndex": each.index, "AllocatedResources": _resources(each)}
        for group in job.groups.values()
        for each in group.killed
    ]


def allocation_in_full(job: SimJob, allocation: SimAllocation) -> Json:
    more = {"Job": version(job, allocation.version), "AllocatedResources": _resources(allocation)}
    return allocation_stub(allocation) | more


def _resources(allocation: SimAllocation) -> Json:
    tasks = allocation.spec["Tasks"]
    sizes = {
        task_name(task): {
            "Cpu": {
                "CpuShares": cpu_of(task),
                "ReservedCores": [*range(task["Resources"].get("Cores") or 0)] or None,
            },
            "Memory": {key: task["Resources"].get(key, 0) for key in ("MemoryMB", "MemoryMaxMB")},
        }
        for task in tasks
    }
    lifecycles = {task_name(task): task.get("Lifecycle") for task in tasks}
    return {"Tasks": sizes, "TaskLifecycles": lifecycles}


def cpu_of(task: Json) -> int:
    resources = task["Resources"]
    return int((resources.get("Cores") or 0) * _CORE_MHZ or resources.get("CPU", 0))


def task_state(allocation: SimAllocation, task: Json) -> str:
    if allocation.ended:
        return "dead"
    if task is main_task(allocation.spec):
        return "running" if allocation.serving else "pending"
    if runs_beside_main(task):
        return "running"
    return "pending" if task["Lifecycle"].get("Hook") == "poststop" else "dead"


def _task_states(allocation: SimAllocation) -> Json | None:
    if allocation.started is None or allocation.first_started is None:
        return None
    main = main_task(allocation.spec)
    return {
        task_name(task): {
            "State": task_state(allocation, task),
            "Failed": task is main and allocation.status == "failed",
            "Restarts": allocation.restarts if task is main else 0,
            "StartedAt": rfc3339(allocation.started if task is main else allocation.first_started),
            "Events": [_kill(time) for name, time in allocation.kills if name == task_name(task)],
        }
        for task in allocation.spec["Tasks"]
    }


def _kill(time: float) -> Json:
    details = {"exit_code": "137", "oom_killed": "true"}
    return {"Type": "Terminated", "Time": round(time * 1e9), "Details": details}
