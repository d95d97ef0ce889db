"""`doctor` with only some of the host's files, as a pod mounts them."""

import pytest

from nodekit import Host, ParseError
from nodekit.node import doctor
from tests.archives import unpack
from tests.recordings import Recording


@pytest.fixture
def host(tmp_path):
    return Host(unpack(Recording("v2-cgroupfs").path / "root.tar.xz", tmp_path))


def test_a_checkpoint_is_missing_only_from_the_kubelets_real_directory(host, monkeypatch):
    monkeypatch.setattr(Host, "is_live", True)
    (host.kubelet / "cpu_manager_state").unlink()
    static = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    report = doctor(host, config=static)
    assert "cpu-checkpoint" not in {finding.check for finding in report.findings}
    assert "no-kubelet-directory" in {note.code for note in report.notes}
    (host.kubelet / "pods").mkdir()
    assert "cpu-checkpoint" in {finding.check for finding in doctor(host, config=static).findings}


def test_the_hosts_own_configuration_may_be_out_of_reach_but_a_given_one_may_not(host):
    (process := host.proc / "999999").mkdir()
    (process / "comm").write_text("kubelet\n")
    (process / "cmdline").write_text("kubelet\0--config=/etc/not-mounted.yaml\0")
    report = doctor(host)
    assert report.healthy
    assert {"config-unreadable", "no-config"} <= {note.code for note in report.notes}
    with pytest.raises(ParseError, match="not-mounted"):
        doctor(host, config=host.root / "not-mounted.yaml")
