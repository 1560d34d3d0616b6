import numpy as np
import pytest

from edgepose.media.sinks.overlay import render_overlay
from tests.media.clips import make_result


def test_text_is_drawn_on_a_copy_and_is_not_mirrored():
    black = np.zeros((240, 320, 3), np.uint8)
    result = make_result(image=black, headline="12", caption="squat", cues=["go lower " * 20])
    assert render_overlay(result).any() and not black.any()
    assert np.array_equal(render_overlay(result), render_overlay(result, mirror=True))


@pytest.mark.parametrize(("mirror", "x"), [(True, 80), (False, 240)])
def test_the_pointer_follows_the_mirror(mirror, x):
    image = render_overlay(make_result(image=np.zeros((240, 320, 3), np.uint8), pointer=(0.25, 0.5, 1.0)), mirror)
    assert np.argwhere(image.any(2)).mean(0) == pytest.approx((120, x), abs=1)
