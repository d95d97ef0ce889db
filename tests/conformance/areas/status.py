from nodekit.status import Settings, decide_conditions, decide_phase
from tests.conformance.replay import reader


@reader
def phase_conditions(case, corpus):
    gates = case.get("featureGates", {})
    settings = Settings(
        container_restart_rules=gates.get("ContainerRestartRules", False),
        restart_all_containers=gates.get("RestartAllContainersOnContainerExits", False),
    )
    phase = decide_phase(
        case["pod"],
        terminal=case["terminal"],
        has_initialized=case["hasInitialized"],
        settings=settings,
    ).phase
    conditions = {
        name: {"status": each.status, "reason": each.reason, "message": each.message}
        for name, each in decide_conditions(case["pod"], phase=phase).items()
    }
    return {"phase": str(phase), "conditions": conditions}
