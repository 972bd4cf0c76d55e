import numpy as np
import pytest
import torch
from examples import bars

from riskcert import InputError
from riskcert.engine.features import computing
from riskcert.engine.features import features as computed
from riskcert.engine.features.computing import apply_features
from riskcert.engine.features.features import choose_features
from riskcert.engine.network.images import standard_images


def test_features_depend_on_one_image_and_not_on_its_range():
    images = bars(20)[0]
    features = apply_features("hog", images)
    np.testing.assert_allclose(np.sqrt(np.mean(features**2, axis=1)), 1 / 3, rtol=1e-5)
    np.testing.assert_allclose(apply_features("hog", images[3:4, None] / 255), features[3:4], atol=1e-3)


def test_channels_may_come_first_or_last_and_colour_is_kept():
    red = np.zeros((1, 3, 10, 12), np.uint8)
    red[:, 0, 3:7] = 200
    features = apply_features("hog", red)
    np.testing.assert_allclose(apply_features("hog", red.transpose(0, 2, 3, 1)), features, atol=1e-6)
    assert np.linalg.norm(apply_features("hog", red[:, ::-1].copy()) - features) > 0.5


def test_brightness_is_kept():
    image = np.random.default_rng(0).integers(0, 155, (1, 16, 16))
    assert np.linalg.norm(apply_features("hog", image + 100) - apply_features("hog", image)) > 0.5


def test_a_blank_image_has_zero_features():
    assert not apply_features("hog", np.zeros((1, 8, 8), np.float32)).any()


def test_auto_uses_gradients_for_images_only():
    assert choose_features("auto", (1, 28, 28), suits_model=True).name == "upright"
    assert choose_features("auto", (3, 28, 28), suits_model=True).name == "hog"
    assert choose_features("auto", (1, 28, 28), suits_model=False).name == "none"
    assert choose_features("auto", (784,), suits_model=True).name == "none"
    with pytest.raises(InputError, match="need images"):
        choose_features("hog", (784,), suits_model=True)


def test_upright_features_see_one_image_alone_and_hardly_see_a_shift_or_a_slant():
    y, x = np.mgrid[-14:14, -14:14]
    frames = [(x, y), (x + 4, y - 3), (x - y / 3, y), (y, x), (x + 99, y)]
    images = np.float32([(1 - (across / 3) ** 2 - (down / 9) ** 2).clip(0) for across, down in frames])
    features = apply_features("upright", images)
    shifted, slanted, turned, _ = np.linalg.norm(features[1:] - features[0], axis=1)
    assert shifted < 0.1 * turned
    assert slanted < 0.6 * turned
    assert np.sqrt((features**2).mean(1)) == pytest.approx(1 / 3, rel=1e-4)
    np.testing.assert_allclose(apply_features("upright", 255 * images[2:3]), features[2:3], atol=1e-2)
    assert np.isfinite(apply_features("upright", np.random.default_rng(0).normal(size=(2, 3, 9, 40)))).all()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", computed.FIXED[1:])
def test_fixed_features_stay_on_the_images_device(name, channels):
    """The meta device, like a GPU, refuses to mix with the CPU's tensors."""
    images = standard_images(torch.empty(2, channels, 28, 28, device="meta"))
    assert computing._COMPUTED[name][0](images).is_meta
