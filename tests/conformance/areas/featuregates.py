from nodekit.featuregates import FeatureGates, merge_overrides
from tests.conformance.replay import reader


@reader
def set(case, corpus):
    gates, warnings = FeatureGates.kubernetes(case["version"]), {}
    for step in case["steps"]:
        [(action, argument)] = step.items()
        gates = gates.emulating(argument) if action == "emulate" else gates.with_overrides(argument)
        # The corpus holds the log of all steps.
        warnings |= {warning.facts["gate"]: warning.facts["stage"] for warning in gates.warnings}
    return {"changed": gates.changed, "warnings": warnings}


@reader
def precedence(case, corpus):
    return merge_overrides(case["config"].get("featureGates", {}), *case["flags"])
