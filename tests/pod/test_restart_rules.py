from nodekit import Pod


def test_a_rule_keeps_its_action():
    codes = {"operator": "In", "values": [42]}
    actions = ["Restart", "RestartAllContainers", "SomethingNewer"]
    rules = [{"action": action, "exitCodes": codes} for action in [*actions, None]]
    app = {"name": "app", "restartPolicy": "Never", "restartPolicyRules": rules}
    read = Pod.from_object({"spec": {"containers": [app]}}).container("app").restart_rules
    assert [rule.action for rule in read] == [*actions, "Restart"]
