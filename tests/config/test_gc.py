"""The settings of garbage collection."""

import pytest

from nodekit import ParseError, gc
from nodekit.config import KubeletConfig

HIGH, LOW = "imageGCHighThresholdPercent", "imageGCLowThresholdPercent"


@pytest.mark.parametrize(
    ("fields", "flags", "settings"),
    [
        ({}, "", {}),
        ({HIGH: 70, LOW: 0}, "", {"image_high_percent": 70, "image_low_percent": 0}),
        ({HIGH: 90}, "--image-gc-high-threshold=100", {"image_high_percent": 100}),
        ({"imageMinimumGCAge": "0s", "imageMaximumGCAge": "0s"}, "", {}),
        ({}, "--minimum-image-ttl-duration=0s", {"image_min_age": 0}),
        ({"imageMinimumGCAge": "-1s"}, "", {"image_min_age": 0}),
        ({"imageMaximumGCAge": "12h"}, "", {"image_max_age": "12h"}),
        ({}, "--minimum-container-ttl-duration=1m", {"container_min_age": 60}),
        ({}, "--maximum-dead-containers=0", {"max_dead_containers": 0}),
        ({}, "--maximum-dead-containers-per-container=-1", {"max_dead_per_container": None}),
    ],
)
def test_settings(fields, flags, settings):
    assert KubeletConfig.from_object(fields, flags=flags).gc == gc.Settings(**settings)


@pytest.mark.parametrize(
    ("fields", "flags", "message"),
    [
        ({HIGH: 101, LOW: 90}, "", f"{HIGH}: expected a whole number from 0 to 100"),
        ({HIGH: 80}, "", f"{HIGH}: {LOW} (80) has to be less than {HIGH} (80)"),
        ({}, "--image-gc-low-threshold=90", f"--image-gc-low-threshold: {LOW} (90)"),
        ({"imageMaximumGCAge": "-1s"}, "", "imageMaximumGCAge: expected 0s or more"),
        ({"imageMaximumGCAge": "2m"}, "", "imageMaximumGCAge: expected more than imageMinimum"),
        (
            {"imageMaximumGCAge": "1h"},
            "--feature-gates=ImageMaximumGCAge=false",
            "imageMaximumGCAge: needs the feature gate",
        ),
        ({"imageMinimumGCAge": 120}, "", "imageMinimumGCAge: "),
        ({}, "--maximum-dead-containers=many", "--maximum-dead-containers: expected a whole"),
    ],
)
def test_what_the_kubelet_refuses(fields, flags, message):
    with pytest.raises(ParseError) as caught:
        KubeletConfig.from_object(fields, flags=flags)
    assert str(caught.value).startswith(message)


def test_when_lenient_a_conflict_is_a_note():
    config = KubeletConfig.from_object({HIGH: 70, "imageMaximumGCAge": "1s"}, strict=False)
    assert config.gc == gc.Settings(image_high_percent=70, image_low_percent=70)
    assert [note.code for note in config.notes] == ["conflict", "conflict"]
