"""Judges the agent's guarantees from the world's side, without looking into the agent.

Imports the simulated world, and the agent's config and values.
"""

from autoscaler.sim.checkers import (
    batches,
    behavior,
    disruption,
    leases,
    liveness,
    nodes,
    process,
    resize_outcomes,
    resizes,
    tenancy,
    work,
    writes,
)

CHECKERS = (
    liveness.EveryWaitEnds,
    liveness.PoliciesKeepRunning,
    batches.FailingQueriesGoAlone,
    process.ReloadsApplyWholeOrNot,
    writes.WritesStayInBounds,
    writes.OneWriteAtATime,
    leases.WritesAreUnderALease,
    writes.MissingDataShrinksNothing,
    writes.OneReadingOneChange,
    writes.CooldownsHold,
    behavior.BehaviorHolds,
    process.NothingLeaks,
    nodes.OnlyDrainedNodesGo,
    nodes.NoNodeIsStranded,
    nodes.EnoughNodesStay,
    nodes.NoOtherInstanceEnds,
    work.BatchWorkFinishes,
    work.ServicesFindAPlace,
    disruption.BudgetsHold,
    disruption.MigrateIsKept,
    writes.ReleasesAreLeftAlone,
    tenancy.JobsStayInTheirNamespace,
    resizes.ResizesAreAllowed,
    resizes.ResizesChangeOneNumber,
    resizes.ResizesWaitTheirTurn,
    resizes.ResizesFightNoCount,
    resizes.MissingUseShrinksNothing,
    resize_outcomes.HarmIsUndone,
    resize_outcomes.SizesComeToRest,
    resize_outcomes.UseKeepsBeingRead,
)
