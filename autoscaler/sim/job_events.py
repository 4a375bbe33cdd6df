"""Does to a job what a scenario's event says."""

from autoscaler.sim.nomad.jobs import SimJob
from autoscaler.sim.nomad.state import State
from autoscaler.sim.scenario import model
from autoscaler.sim.world import World


def apply(event: model.JobEvent, world: World) -> str:
    """Return what happened, for the timeline."""
    name, state = event.service, world.state
    key = world.services[name].spec.key
    job, group = state.jobs[key[:2]], state.group(key)
    match event:
        case model.ScaleByHand():
            state.scale(job, group, event.count)
            return f"someone scales {name} to {event.count}"
        case model.TaskCrash():
            struck = [each for each in group.allocations if each.live and each.serving]
            for allocation in struck[: event.count]:
                state.clients.crash(job, allocation)
            return f"{min(event.count, len(struck))} of the tasks of {name} crash"
        case model.RoomChange():
            world.workload.room[key] = event.room
            state.advance(job)
            state.reconciler.reconcile(job, group)
            return f"there is room for {event.room:g} of {name}".replace("for inf", "for all")
    assert isinstance(event, model.DeploymentCommand)
    refusal = _command(event.do, job, state)
    return f"someone asks to {event.do} {name}" + f", in vain: {refusal}" * bool(refusal)


def _command(do: str, job: SimJob, state: State) -> str:
    if do == "revert":
        if (stable := next((each for each in job.versions[1:] if each.stable), None)) is None:
            return "Nomad has no earlier stable version"
        state.revert(job, stable)
    elif not job.deploying:
        return "no deployment is active"
    elif do == "promote":
        return state.deployments.promote(job)
    elif do == "fail":
        state.deployments.fail(job)
    else:
        state.deployments.pause(job, paused=do == "pause")
    return ""
